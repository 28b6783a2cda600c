//! Replaces a file through rustix, which makes its own system calls, and reads it through libc.
use rustix::fs::{fsync, openat, renameat, statat, AtFlags, Dir, Mode, OFlags};

fn main() -> std::io::Result<()> {
    let here = std::fs::File::open(".")?;
    std::fs::write("manifest", "old")?;
    let draft = openat(&here, "draft", OFlags::WRONLY | OFlags::CREATE, Mode::RUSR)?;
    rustix::io::write(&draft, b"new text")?;
    fsync(&draft)?;
    renameat(&here, "draft", &here, "manifest")?;
    let size = statat(&here, "manifest", AtFlags::empty())?.st_size;
    let folder = openat(&here, ".", OFlags::DIRECTORY, Mode::empty())?;
    let names = Dir::read_from(&folder)?.count();
    println!("{} {size} {names}", std::fs::read_to_string("manifest")?);
    Ok(())
}
