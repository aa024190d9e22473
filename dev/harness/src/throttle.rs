//! A relay that lets only so much through, to hold a transfer in its middle.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::eventually;

/// Relays connections to a server, with no limit until [`allow`](Self::allow) sets one.
pub struct Throttle {
    /// The address that clients connect to.
    pub address: SocketAddr,
    allowance: Arc<AtomicI64>,
}

fn relay(
    mut client: &TcpStream,
    mut server: &TcpStream,
    allowance: &Weak<AtomicI64>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let Some(allowance) = allowance.upgrade() {
        if allowance.load(Ordering::Relaxed) <= 0 {
            drop(allowance);
            thread::sleep(Duration::from_millis(10));
            continue;
        }
        let length @ 1.. = client.read(&mut buffer)? else { break };
        allowance.fetch_sub(length as i64, Ordering::Relaxed);
        server.write_all(&buffer[..length])?;
    }
    Ok(())
}

impl Throttle {
    /// Starts a relay to `server` on a loopback port.
    pub fn in_front_of(server: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let throttle =
            Self { address: listener.local_addr()?, allowance: Arc::new(i64::MAX.into()) };
        let allowance = Arc::downgrade(&throttle.allowance);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| allowance.strong_count() > 0)
            {
                let (Ok(server), allowance) = (TcpStream::connect(server), allowance.clone())
                else {
                    continue;
                };
                let close = |stream: &TcpStream| drop(stream.shutdown(Shutdown::Both));
                thread::spawn(move || {
                    thread::scope(|scope| {
                        scope.spawn(|| (io::copy(&mut &server, &mut &client), close(&client)));
                        relay(&client, &server, &allowance).ok();
                        close(&server);
                    });
                });
            }
        });
        Ok(throttle)
    }

    /// Lets about so many more bytes reach the server.
    pub fn allow(&self, bytes: i64) {
        self.allowance.store(bytes, Ordering::Relaxed);
    }

    /// Waits until the allowed bytes have reached the server.
    pub fn wait_until_spent(&self) -> Result<()> {
        eventually("the transfer to get that far", || {
            let left = self.allowance.load(Ordering::Relaxed);
            ensure!(left <= 0, "{left} bytes are left");
            Ok(())
        })
    }
}
