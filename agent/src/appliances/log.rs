//! A program's output. It writes to a named pipe that never blocks, and so loses what does not fit while
//! the agent is away. The agent moves the rest to a file, of which it keeps two.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::Mode;

const MAX_FILE_BYTES: u64 = 256 << 10;
const PIPE_BYTES: u64 = 64 << 10;

pub struct Log {
    pipe: File,
    file: PathBuf,
}

impl Log {
    pub fn open(folder: &Path, program: &str) -> io::Result<Self> {
        Ok(Self { pipe: open_pipe(folder, program)?, file: folder.join(program).with_extension("log") })
    }

    /// Returns what is new.
    pub fn drain(&mut self) -> String {
        let mut bytes = Vec::new();
        // An empty pipe is an error, which leaves what was read before it.
        _ = (&self.pipe).take(PIPE_BYTES).read_to_end(&mut bytes);
        if !bytes.is_empty() {
            // A full disk must not stop the program.
            _ = self.store(&bytes);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn store(&self, bytes: &[u8]) -> io::Result<()> {
        if fs::metadata(&self.file).is_ok_and(|file| file.len() >= MAX_FILE_BYTES) {
            fs::rename(&self.file, self.file.with_extension("log.1"))?;
        }
        File::options().append(true).create(true).open(&self.file)?.write_all(bytes)
    }
}

/// For reading too, so that a writer never finds it broken.
pub fn open_pipe(folder: &Path, program: &str) -> io::Result<File> {
    let path = folder.join(program).with_extension("pipe");
    match nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR) {
        Ok(()) | Err(Errno::EEXIST) => {}
        Err(error) => return Err(error.into()),
    }
    File::options().read(true).write(true).custom_flags(nix::libc::O_NONBLOCK).open(path)
}
