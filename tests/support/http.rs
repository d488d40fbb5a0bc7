//! An HTTP client that sends exactly the bytes that it is told to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

pub const JSON: &str = "content-type: application/json\r\n";
pub const PROTOBUF: &str = "content-type: application/x-protobuf\r\n";
pub const GZIPPED_JSON: &str = "content-type: application/json\r\ncontent-encoding: gzip\r\n";

pub struct Connection {
    stream: BufReader<TcpStream>,
    pub path: String,
    /// The head and the body of the last answer.
    pub answer: String,
    address: String,
}

impl Connection {
    pub fn to(url: &str) -> Self {
        Self::try_to(url).unwrap()
    }

    pub fn try_to(url: &str) -> std::io::Result<Self> {
        let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream: BufReader::new(stream),
            path: format!("/{path}"),
            answer: String::new(),
            address: address.into(),
        })
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.stream.get_mut().write_all(bytes).unwrap();
    }

    pub fn send_head(&mut self, headers: &str) {
        self.send(format!("POST {} HTTP/1.1\r\nhost: test\r\n{headers}\r\n", self.path).as_bytes());
    }

    pub fn post(&mut self, headers: &str, body: impl AsRef<[u8]>) -> u16 {
        if self.answer.contains("connection: close") {
            *self = Self::to(&format!("http://{}{}", self.address, self.path));
        }
        self.send_head(&format!("{headers}content-length: {}\r\n", body.as_ref().len()));
        self.send(body.as_ref());
        self.status()
    }

    pub fn post_chunked(&mut self, body: &[u8], chunk_size: usize) -> u16 {
        self.send_head(&format!("{JSON}transfer-encoding: chunked\r\n"));
        for chunk in body.chunks(chunk_size).chain([&[][..]]) {
            self.send(&[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        self.status()
    }

    /// Reads one answer.
    pub fn status(&mut self) -> u16 {
        self.answer.clear();
        while self.stream.read_line(&mut self.answer).unwrap() > 2 {}
        let head = self.answer.to_lowercase();
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.stream.read_exact(&mut body).unwrap();
        self.answer.push_str(&String::from_utf8_lossy(&body));
        head[9..12].parse().unwrap()
    }
}
