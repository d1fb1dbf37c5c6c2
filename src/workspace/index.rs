//! What git's index says of the files, taken before a turn and never during one.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use super::git::{git, output};
use super::tree::{BlobId, Fingerprint};

#[derive(Debug, Default)]
pub(super) struct Index {
    /// Every path, end to end.
    paths: Vec<u8>,
    /// In git's order, which is that of the paths' bytes.
    entries: Vec<Tracked>,
}

#[derive(Debug)]
pub(super) struct Tracked {
    start: u32,
    end: u32,
    size: u32,
    /// Git has these contents.
    pub id: BlobId,
    /// A file with this fingerprint has exactly those bytes.
    pub clean: Option<Fingerprint>,
}

impl Index {
    /// Reads the index below `dir`. With `written`, the time of the index file, it also finds the clean files.
    pub fn read(dir: &Path, written: Option<(u32, u32)>, has_filters: bool) -> io::Result<Self> {
        let mut listing = git(dir);
        listing.args(["ls-files", "-z", "--stage", "-v"]).args(written.map(|_| "--debug"));
        let mut index = Self::default();
        let Some(written) = written else {
            return each_record(listing, |reader| index.read_entry(reader, None)).map(|()| index);
        };

        // A line-end or encoding conversion shows as a blob of another size than its file.
        let mut sizes = git(dir);
        sizes
            .args(["cat-file", "--buffer", "--batch-check=%(objectsize)"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut sizes = sizes.spawn()?;
        let (Some(questions), Some(answers)) = (sizes.stdin.take(), sizes.stdout.take()) else { return Ok(index) };
        let answers = thread::spawn(|| {
            BufReader::new(answers)
                .lines()
                .map_while(Result::ok)
                .map(|size| size.parse::<u32>().ok())
                .collect::<Vec<_>>()
        });
        let mut questions = BufWriter::new(questions);
        let listed = each_record(listing, |reader| {
            index.read_entry(reader, Some(written))?;
            let mut line = [b'\n'; 41];
            let id = index.entries.last().map(|entry| entry.id).unwrap_or_default();
            hex::encode_to_slice(id.0, &mut line[..40]).map_err(io::Error::other)?;
            questions.write_all(&line)
        });
        drop(questions);
        let mut answers = answers.join().unwrap_or_default().into_iter();
        sizes.wait().and(listed)?;
        for entry in &mut index.entries {
            if answers.next().flatten() != Some(entry.size) {
                entry.clean = None;
            }
        }
        // A filter can change the bytes and keep the size.
        if has_filters {
            for path in
                output(git(dir).args(["ls-files", "-z", "--", ".", ":(exclude,attr:!filter)"]))?.split(|&b| b == 0)
            {
                if let Ok(at) = index.position(path) {
                    index.entries[at].clean = None;
                }
            }
        }
        Ok(index)
    }

    /// Reads `H 100644 <id> 0\t<path>\0`, and with `--debug` the five lines of `stat` after it.
    fn read_entry(&mut self, reader: &mut impl BufRead, written: Option<(u32, u32)>) -> io::Result<()> {
        let mut head = Vec::with_capacity(160);
        reader.read_until(b'\t', &mut head)?;
        let start = self.paths.len() as u32;
        reader.read_until(0, &mut self.paths)?;
        self.paths.pop();
        let mut id = BlobId::default();
        // Any other tag is a conflict, `skip-worktree` or `assume-unchanged`. Longer ids are SHA-256, which we do not use.
        let is_usable = head.len() == 52 && hex::decode_to_slice(&head[9..49], &mut id.0).is_ok() && head[0] == b'H';
        let mut entry = Tracked { start, end: self.paths.len() as u32, size: 0, id, clean: None };
        if let Some(written) = written {
            head.clear();
            (0..5).try_for_each(|_| reader.read_until(b'\n', &mut head).map(drop))?;
            let digits = head.split(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
            let mut numbers = [0_u32; 9];
            for (number, digits) in numbers.iter_mut().zip(digits) {
                *number =
                    digits.iter().fold(0, |sum: u32, digit| sum.wrapping_mul(10).wrapping_add(u32::from(digit - b'0')));
            }
            let [ctime, ctime_ns, mtime, mtime_ns, _device, inode, _user, _group, size] = numbers;
            // As in git, a file that is as new as the index may have changed again within the same tick.
            if is_usable && (ctime, ctime_ns).max((mtime, mtime_ns)) < written {
                entry.size = size;
                entry.clean = Some(Fingerprint::new([ctime, ctime_ns, mtime, mtime_ns, inode, size]));
            }
        }
        self.entries.push(entry);
        Ok(())
    }

    fn path(&self, entry: &Tracked) -> &[u8] {
        &self.paths[entry.start as usize..entry.end as usize]
    }

    fn position(&self, path: &[u8]) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| self.path(entry).cmp(path))
    }

    pub fn get(&self, path: &Path) -> Option<&Tracked> {
        self.position(path.as_os_str().as_bytes()).ok().map(|at| &self.entries[at])
    }

    /// Whether `dir` holds a tracked file, or is a submodule.
    pub fn leads_to_tracked(&self, dir: &Path) -> bool {
        let prefix = [dir.as_os_str().as_bytes(), b"/"].concat();
        let (Ok(next) | Err(next)) = self.position(&prefix);
        self.get(dir).is_some() || self.entries.get(next).is_some_and(|entry| self.path(entry).starts_with(&prefix))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn tracks_the_same_as(&self, other: &Self) -> bool {
        self.paths == other.paths
            && self.entries.iter().map(|entry| entry.end).eq(other.entries.iter().map(|entry| entry.end))
    }
}

/// Streams the output, which for a large repository is many times the size of what we keep.
fn each_record(
    mut command: Command,
    mut read: impl FnMut(&mut BufReader<std::process::ChildStdout>) -> io::Result<()>,
) -> io::Result<()> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let records = child.stdout.take().map_or(Ok(()), |stdout| {
        let mut reader = BufReader::with_capacity(64 * 1024, stdout);
        while !reader.fill_buf()?.is_empty() {
            read(&mut reader)?;
        }
        Ok(())
    });
    if child.wait()?.success() { records } else { Err(io::Error::other("`git ls-files` failed")) }
}
