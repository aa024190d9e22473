//! Small random changes to text and to JSON.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const PIECES: [&str; 36] = [
    "",
    " ",
    "\n",
    "\r",
    "\t",
    "\0",
    "'",
    "\"",
    "\\",
    "#",
    ":",
    ";",
    ",",
    "-",
    "=",
    ".",
    "/",
    "..",
    "*",
    "%",
    "é",
    "\u{2028}",
    "💥",
    "0",
    "-1",
    "1e999",
    "65536",
    "4294967296",
    "Ei",
    "h",
    "~",
    "9223372036854775807",
    "18446744073709551616",
    "[",
    "&a ",
    "*a",
];

pub struct Mutator(StdRng);

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        &all[self.below(all.len())]
    }

    pub fn bytes(&mut self, seed: &[u8]) -> Vec<u8> {
        let mut bytes = seed.to_vec();
        for _ in 0..=self.below(2) {
            let from = self.below(bytes.len() + 1);
            let to = bytes.len().min(from + self.pick(&[0, 0, 1, 3, 20]));
            let new = match self.below(6) {
                0 => vec![self.0.random()],
                1 => bytes[from..to].repeat(*self.pick(&[2, 100])),
                _ => self.pick(&PIECES).as_bytes().to_vec(),
            };
            bytes.splice(from..to, new);
        }
        bytes
    }

    pub fn text(&mut self, seed: &str) -> String {
        String::from_utf8_lossy(&self.bytes(seed.as_bytes())).into_owned()
    }

    /// Changes a few of the values in it. Some become a part of `donor`.
    pub fn value(&mut self, whole: &mut Value, donor: &Value) {
        for _ in 0..=self.below(2) {
            let [here, there] = [&*whole, donor].map(|root| self.pick(&pointers(root)).clone());
            let Some(value) = whole.pointer_mut(&here) else { continue };
            let numbers = [0, 1, 65_535, 1 << 32, i64::MAX as u64, u64::MAX];
            *value = match (self.below(8), &*value) {
                (0, _) => donor.pointer(&there).cloned().unwrap_or_default(),
                (1, _) => {
                    self.pick(&[json!(null), json!(true), json!(-1), json!([]), json!({})]).clone()
                }
                (2, _) => (*self.pick(&PIECES)).into(),
                (_, Value::String(text)) => self.text(text).into(),
                (_, Value::Array(items)) => items.iter().rev().chain(items).cloned().collect(),
                (_, Value::Object(fields)) => {
                    let kept = fields.clone().into_iter().filter(|_| !self.one_in(3));
                    Value::Object(kept.collect())
                }
                _ => (*self.pick(&numbers)).into(),
            };
        }
    }
}

fn pointers(value: &Value) -> Vec<String> {
    let below: Vec<_> = match value {
        Value::Array(items) => (0..).map(|index: u32| index.to_string()).zip(items).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.replace('/', "~1"), field)).collect()
        }
        _ => Vec::new(),
    };
    let below = below.into_iter().flat_map(|(step, value)| {
        pointers(value).into_iter().map(move |rest| format!("/{step}{rest}"))
    });
    below.chain([String::new()]).collect()
}
