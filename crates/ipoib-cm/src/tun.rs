//! The network interface.
#![allow(unsafe_code, reason = "a TUN device is set up by ioctl")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;

use anyhow::{Result, anyhow};

nix::ioctl_readwrite_bad!(attach, libc::TUNSETIFF, libc::ifreq);
nix::ioctl_write_ptr_bad!(set_mtu, libc::SIOCSIFMTU, libc::ifreq);

/// Checks an interface's name as Linux does, but takes no pattern such as `ib%d`.
pub(crate) fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_graphic() && !"/:%".contains(c));
    let fits = (1..libc::IFNAMSIZ).contains(&text.len());
    (is_plain && fits).then(|| text.into()).ok_or("expected up to 15 characters, without / : or %")
}

/// Makes the interface, or takes over one that `ip tuntap` has made. Reads never block.
pub(crate) fn open(name: &str, mtu: u16) -> Result<File> {
    try_open(name, mtu).map_err(|cause| {
        let remedy = match cause.raw_os_error() {
            Some(libc::ENOENT | libc::ENODEV) => "; load the module: modprobe tun",
            Some(libc::EPERM | libc::EACCES) => "; run with CAP_NET_ADMIN",
            Some(libc::EBUSY | libc::EINVAL) => "; the name is taken: choose another",
            _ => "",
        };
        anyhow!("cannot make the TUN device {name}: {cause}{remedy}")
    })
}

fn try_open(name: &str, mtu: u16) -> io::Result<File> {
    let mut options = File::options();
    let tun = options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    // Any socket takes the ioctls of interfaces.
    let socket = UnixDatagram::unbound()?;
    // SAFETY: a request may be all zeroes.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *place = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: the descriptor is open, and this ioctl takes such a request.
    unsafe { attach(tun.as_raw_fd(), &raw mut request) }?;
    request.ifr_ifru.ifru_mtu = mtu.into();
    // SAFETY: as above.
    unsafe { set_mtu(socket.as_raw_fd(), &raw const request) }?;
    Ok(tun)
}
