//! Replaces a file through rustix, which makes its own system calls, and reads it through libc.
use rustix::fs::{cwd, fsync, openat, renameat, statat, AtFlags, Dir, Mode, OFlags};

fn main() -> std::io::Result<()> {
    std::fs::write("manifest", "old")?;
    let draft = openat(cwd(), "draft", OFlags::WRONLY | OFlags::CREATE, Mode::RUSR)?;
    rustix::io::write(&draft, b"new text")?;
    fsync(&draft)?;
    renameat(cwd(), "draft", cwd(), "manifest")?;
    let size = statat(cwd(), "manifest", AtFlags::empty())?.st_size;
    let folder = openat(cwd(), ".", OFlags::DIRECTORY, Mode::empty())?;
    let names = Dir::read_from(&folder)?.count();
    println!("{} {size} {names}", std::fs::read_to_string("manifest")?);
    Ok(())
}
