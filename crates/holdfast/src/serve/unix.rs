//! The Unix socket for clients.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};

use super::{RESTART_PATIENCE, retry};

/// The socket's file, which goes when this does.
pub(super) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        // The next start replaces one that is left.
        let _ = fs::remove_file(&self.0);
    }
}

/// It replaces only a socket on which nobody listens.
pub(super) fn listen(path: &Path, mode: u32, backlog: i32) -> io::Result<(Socket, SocketFile)> {
    let attempt = || {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
        if is_socket
            && UnixStream::connect(path).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
        {
            fs::remove_file(path)?;
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&SockAddr::unix(path)?).map(|()| socket)
    };
    let socket = retry(RESTART_PATIENCE, attempt, |error| error.kind() == ErrorKind::AddrInUse)?;
    let file = SocketFile(path.to_owned());
    // Before it listens, so that nobody gets in under the permissions that it was made with.
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket.listen(backlog)?;
    Ok((socket, file))
}
