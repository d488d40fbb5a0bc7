//! Who may send to a port, and which row an event belongs to, as tables.

use claude_metered::claude::arguments::Mode;
use claude_metered::claude::service::Listed;
use claude_metered::claude::undocumented::Service;
use claude_metered::launch::port::{Access, Senders, Starter};
use claude_metered::launch::rows::{Evidence, Owner};

const CLIENT: u32 = 10;

fn service(started_ms: i64, starter: Option<u32>) -> Service {
    Service { started_ms: Some(started_ms), starter }
}

fn access(is_exact: bool, earlier: Option<Service>) -> Access {
    let starter = Some(Starter { pid: CLIENT, is_exact, earlier });
    Access { senders: Senders::Client, service: None, starter, is_in_settings: false }
}

#[test]
fn a_service_may_send_to_the_port_of_the_client_that_started_it() {
    let (ours, theirs, unknown) =
        (service(1, Some(CLIENT)), service(1, Some(99)), service(1, None));
    let (exact, behind_script) = (access(true, None), access(false, None));
    let in_settings = Access { is_in_settings: true, ..exact };
    for (before, running, alive, senders, is_shared) in [
        (exact, ours, &[][..], Senders::Service, true),
        (exact, theirs, &[], Senders::Client, true),
        (exact, unknown, &[], Senders::PerhapsService, true),
        (access(true, Some(unknown)), unknown, &[], Senders::Client, false),
        (behind_script, theirs, &[CLIENT, 99], Senders::PerhapsService, true),
        (behind_script, theirs, &[], Senders::PerhapsService, true),
        (behind_script, theirs, &[99], Senders::Client, true),
        (in_settings, ours, &[], Senders::Sessions, true),
        (Access { starter: None, ..exact }, unknown, &[], Senders::Client, false),
        (exact.confirmed(Some(theirs)), theirs, &[], Senders::Service, true),
        (exact.confirmed(Some(theirs)), service(2, Some(99)), &[], Senders::PerhapsService, true),
    ] {
        let after = before.seeing(running, |pid| alive.contains(&pid));
        let outcome = (after.senders, after.is_shared(Some(running)));
        assert_eq!(outcome, (senders, is_shared), "{before:?} {running:?}");
    }
    assert!(!exact.is_shared(None) && exact.confirmed(None).is_shared(None));
}

#[test]
fn a_new_session_id_is_the_launchs_only_on_evidence() {
    let (new, old) = (Owner::Background("new".into()), Owner::Background("old-1".into()));
    for (mode, is_shared, listed, sequence, is_continued, expected) in [
        (Some(Mode::Print), false, None, 0, false, &Owner::Launch),
        (Some(Mode::Interactive), false, None, 7, true, &Owner::Launch),
        (Some(Mode::Interactive), false, Some(("background", "new")), 0, false, &new),
        (Some(Mode::Interactive), true, Some(("interactive", "")), 0, true, &Owner::Launch),
        (Some(Mode::Interactive), true, Some(("background", "old")), 7, false, &old),
        // After `/clear` here, in the background, and a spare.
        (Some(Mode::Interactive), true, None, 7, false, &Owner::Launch),
        (Some(Mode::Interactive), true, None, 7, true, &old),
        (Some(Mode::Interactive), true, None, 0, false, &new),
        (Some(Mode::Service), false, None, 7, false, &new),
        (None, true, Some(("interactive", "")), 0, false, &new),
    ] {
        let session = listed.map(|(kind, id)| Listed {
            kind: kind.into(),
            id: id.into(),
            ..Listed::default()
        });
        let evidence = Evidence {
            session: "new",
            mode,
            is_second_process: sequence == 0,
            is_shared,
            listed: session.as_ref(),
            workers: vec![("old-1", is_continued)],
        };
        assert_eq!(evidence.owner(), *expected, "{mode:?} {is_shared} {listed:?} {sequence}");
    }
}
