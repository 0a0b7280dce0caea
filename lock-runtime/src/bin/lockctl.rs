//! Lists, inspects and frees locks, checks a server, and runs a command under a lock.

fn main() -> std::process::ExitCode {
    lock_runtime::__lockctl()
}
