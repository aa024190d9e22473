//! Opens a dump, undoes its compression, and reads it on a thread of its own.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Cursor, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use tokio::sync::mpsc;

use super::splitter::{Item, Splitter};
use super::tokens::Syntax;
use super::{Error, framing};

type Reader = Box<dyn Read + Send>;

/// Items go to the loader in batches of about this many bytes, and at most two batches wait.
const BATCH: usize = 256 << 10;

/// Formats that people mistake for a dump, by their first bytes, each with advice.
const OTHER_FORMATS: [(&[u8], &str); 5] = [
    (b"BZh", "it is compressed with bzip2; pipe it through bzcat, and use -f -"),
    (b"\xfd7zXZ", "it is compressed with xz; pipe it through xzcat, and use -f -"),
    (b"\x04\x22\x4d\x18", "it is compressed with lz4; pipe it through lz4cat, and use -f -"),
    (b"PK\x03\x04", "it is a zip archive; pipe it through \"unzip -p\", and use -f -"),
    (b"SQLite format", "it is an SQLite database, and not a dump"),
];

enum Content {
    Sql(Reader),
    /// pg_dump's custom or tar format.
    Archive(Reader),
    /// pg_dump's directory format.
    Directory(PathBuf),
}

/// A dump that is open for reading once.
pub struct Dump {
    content: Content,
    size: Option<u64>,
    bytes_read: Arc<AtomicU64>,
    pg_restore: PathBuf,
}

impl Dump {
    /// Opens a file, or standard input for `-`. It waits for the first bytes.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path == Path::new("-") {
            if io::stdin().is_terminal() {
                return Err(Error::Input("it is a terminal; pipe a dump into it".into()));
            }
            return Self::from_reader(Box::new(io::stdin()), None);
        }
        if path.join("toc.dat").is_file() {
            return Ok(Self::new(Content::Directory(path.into()), Some(0), Arc::default()));
        }
        let file = File::open(path)?;
        let size = Some(file.metadata()?).filter(|file| file.is_file()).map(|file| file.len());
        Self::from_reader(Box::new(file), size)
    }

    fn new(content: Content, size: Option<u64>, bytes_read: Arc<AtomicU64>) -> Self {
        Self { content, size, bytes_read, pg_restore: "pg_restore".into() }
    }

    pub(super) fn from_reader(reader: Reader, size: Option<u64>) -> Result<Self, Error> {
        let bytes_read = Arc::<AtomicU64>::default();
        let (head, reader) = peek(Box::new(Counted(reader, bytes_read.clone())))?;
        let (head, reader) = match head[..] {
            [0x1f, 0x8b, ..] => peek(Box::new(MultiGzDecoder::new(reader)))?,
            // The second pattern is a skippable frame, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                peek(Box::new(zstd::Decoder::new(reader)?))?
            }
            _ => (head, reader),
        };
        if head.starts_with(b"PGDMP") || head.starts_with(b"toc.dat\0") {
            return Ok(Self::new(Content::Archive(reader), size, bytes_read));
        }
        if let Some((_, advice)) = OTHER_FORMATS.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(Error::Input((*advice).into()));
        }
        if head.get(257..262) == Some(b"ustar") {
            let advice =
                "it is a tar archive, and not pg_dump's; unpack it, and load the dump in it";
            return Err(Error::Input(advice.into()));
        }
        let text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
        Ok(Self::new(Content::Sql(Box::new(text)), size, bytes_read))
    }

    /// The size of the file. A pipe has none, and cannot be opened a second time.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// A counter of how much of the file has been read.
    pub fn bytes_read(&self) -> Arc<AtomicU64> {
        self.bytes_read.clone()
    }

    /// Whether the dump is in one of pg_dump's formats that only `pg_restore` reads.
    pub fn needs_pg_restore(&self) -> bool {
        !matches!(self.content, Content::Sql(_))
    }

    /// Uses the `pg_restore` that is installed beside this `psql`.
    pub fn use_pg_restore_beside(&mut self, psql: &Path) {
        self.pg_restore = psql.with_file_name("pg_restore");
    }

    /// Starts reading. An archive goes into the database that it names, unless `is_redirected`.
    pub(super) fn items(self, syntax: Syntax, is_redirected: bool) -> Result<Items, Error> {
        let mut pg_restore = Command::new(&self.pg_restore);
        pg_restore.arg("--file=-").args((!is_redirected).then_some("--create"));
        let text: Reader = match self.content {
            Content::Sql(text) => text,
            _ if syntax != Syntax::Postgres => {
                return Err(framing::wrong_engine("PostgreSQL", syntax));
            }
            Content::Archive(archive) => Box::new(Restored::start(&mut pg_restore, archive)?),
            Content::Directory(path) => {
                Box::new(Restored::start(pg_restore.arg("--").arg(path), Box::new(io::empty()))?)
            }
        };
        let mut splitter = Splitter::new(BufReader::with_capacity(BATCH, text), syntax);
        let (sender, batches) = mpsc::channel(2);
        thread::spawn(move || {
            let mut has_ended = false;
            while !has_ended {
                let (mut batch, mut size) = (Vec::new(), 0);
                while size < BATCH && !has_ended {
                    let next = splitter.next();
                    match &next {
                        Ok(Some(item)) => size += item.size(),
                        _ => has_ended = true,
                    }
                    batch.push(next);
                }
                has_ended |= sender.blocking_send(batch).is_err();
            }
        });
        Ok(Items { batches, waiting: VecDeque::new() })
    }
}

/// Reads the first bytes, and returns them with a reader that begins at the start again.
fn peek(mut reader: Reader) -> io::Result<(Vec<u8>, Reader)> {
    let mut head = Vec::new();
    (&mut reader).take(512).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(reader))))
}

struct Counted(Reader, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

/// The SQL that `pg_restore` makes of an archive. Its end is an error if `pg_restore` failed.
struct Restored {
    child: Child,
    sql: ChildStdout,
    errors: Option<JoinHandle<io::Result<String>>>,
}

impl Restored {
    fn start(command: &mut Command, mut archive: Reader) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| {
            io::Error::other(format!("cannot run {}: {error}", command.get_program().display()))
        })?;
        let (Some(mut stdin), Some(sql), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("pg_restore has no pipes"));
        };
        // If this copy fails, pg_restore misses the rest of the archive and reports that.
        thread::spawn(move || io::copy(&mut archive, &mut stdin));
        let errors = Some(thread::spawn(move || io::read_to_string(stderr)));
        Ok(Self { child, sql, errors })
    }
}

impl Read for Restored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.sql.read(buffer)?;
        if length > 0 || self.child.wait()?.success() {
            return Ok(length);
        }
        let errors = self.errors.take().and_then(|thread| thread.join().ok()?.ok());
        let errors = errors.unwrap_or_default();
        let cause = if errors.contains("unsupported version") {
            "a newer pg_dump made it; dump it again in the plain format"
        } else {
            "the dump is truncated or damaged"
        };
        Err(io::Error::other(format!("{cause} ({})", errors.trim())))
    }
}

impl Drop for Restored {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

type Next = Result<Option<Item>, Error>;

/// The items of a dump, as the reading thread delivers them.
pub(super) struct Items {
    batches: mpsc::Receiver<Vec<Next>>,
    waiting: VecDeque<Next>,
}

impl Items {
    /// The next item, or `None` at the end of a dump that is whole.
    pub async fn next(&mut self) -> Next {
        self.peek(0).await?;
        self.waiting.pop_front().unwrap_or(Ok(None))
    }

    /// Looks at an item that is still to come. All items before it stay in memory.
    pub async fn peek(&mut self, ahead: usize) -> Result<Option<&Item>, Error> {
        while self.waiting.len() <= ahead {
            let stopped = || Error::Input("reading stopped before its end".into());
            self.waiting.extend(self.batches.recv().await.ok_or_else(stopped)?);
        }
        self.waiting[ahead].as_ref().map(Option::as_ref).map_err(Error::clone)
    }
}
