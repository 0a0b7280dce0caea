//! A directory tree kept in memory. A static one leaves no files behind when the process ends.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

pub(crate) enum Snapshot {
    Directory(Vec<(PathBuf, Snapshot)>),
    /// The zeros at its end are left out, as they are most of a database's log.
    File {
        start: Vec<u8>,
        length: u64,
    },
}

impl Snapshot {
    pub fn of(path: &Path) -> Self {
        Self::read(path).expect("a readable directory")
    }

    /// Creates `path`. It and all in it belong to the owner of its parent, and no one else may enter.
    pub fn write_to(&self, path: &Path) {
        let parent = fs::metadata(path.parent().expect("it has a parent"));
        let written = parent.and_then(|owner| self.write(path, &owner));
        written.expect("a writable directory");
    }

    fn read(path: &Path) -> io::Result<Self> {
        if path.is_dir() {
            let child = |entry: io::Result<fs::DirEntry>| {
                let entry = entry?;
                Ok((entry.file_name().into(), Self::read(&entry.path())?))
            };
            let children: io::Result<_> = fs::read_dir(path)?.map(child).collect();
            return children.map(Self::Directory);
        }
        let mut start = fs::read(path)?;
        let length = start.len() as u64;
        let last = start.iter().rposition(|byte| *byte != 0);
        start.truncate(last.map_or(0, |last| last + 1));
        Ok(Self::File { start, length })
    }

    fn write(&self, path: &Path, owner: &fs::Metadata) -> io::Result<()> {
        match self {
            Self::Directory(children) => {
                DirBuilder::new().mode(0o700).create(path)?;
                for (name, child) in children {
                    child.write(&path.join(name), owner)?;
                }
            }
            Self::File { start, length } => {
                let mut file = File::create(path)?;
                file.write_all(start)?;
                file.set_len(*length)?;
            }
        }
        chown(path, Some(owner.uid()), Some(owner.gid()))
    }
}
