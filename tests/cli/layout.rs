//! Which module may import which. `docs/architecture.md` has the same table.

use std::fs;
use std::path::{Path, PathBuf};

const MAY_IMPORT: [(&str, &str); 11] = [
    ("model", ""),
    ("process", ""),
    ("otlp", ""),
    ("shell", ""),
    ("claude", "model otlp process"),
    ("analysis", "model claude"),
    ("history", "model analysis"),
    ("launch", "model process otlp claude analysis history"),
    ("render", "model analysis claude"),
    ("cli", "model shell claude launch render"),
    ("commands", "model process otlp shell claude analysis history launch render cli"),
];

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn source_files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        return entries(&path).into_iter().flat_map(source_files).collect();
    }
    Vec::from_iter(path.extension().is_some_and(|ending| ending == "rs").then_some(path))
}

#[test]
fn each_module_imports_only_what_the_table_allows() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert_eq!(entries(&root).iter().filter(|path| path.is_dir()).count(), MAY_IMPORT.len());
    for (module, allowed) in MAY_IMPORT {
        for file in source_files(root.join(module)) {
            for rest in fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
                let imported = rest.split(|c: char| !c.is_ascii_lowercase()).next().unwrap();
                let is_allowed = allowed.split_whitespace().chain([module]).any(|m| m == imported);
                assert!(is_allowed, "{} imports `{imported}`", file.display());
            }
        }
    }
}

#[test]
fn no_two_files_of_a_module_import_each_other() {
    let imports = |file: &Path, other: &Path| {
        let (text, name) = (fs::read_to_string(file).unwrap(), other.file_stem().unwrap());
        let paths = text.split("use super::").skip(1).map(|rest| rest.split(';').next().unwrap());
        let mut names = paths.flat_map(|path| match path.strip_prefix('{') {
            Some(list) => list.split(',').collect(),
            None => vec![path],
        });
        names.any(|path| name == path.trim().split([':', '}']).next().unwrap())
    };
    let files = source_files(Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    for file in &files {
        for other in files.iter().filter(|other| other.parent() == file.parent()) {
            assert!(!(imports(file, other) && imports(other, file)), "{file:?} and {other:?}");
        }
    }
}
