//! The stored form of a `caching_sha2_password`.
//!
//! Quorate sets its accounts' passwords by their hashes. The server checks a user's password
//! policy and password history only against clear text, so neither can stop a rotation or a restore.

use aws_lc_rs::digest::{Context, Digest, SHA256};
use quorate_api::Password;

/// The server's salts have exactly this many bytes.
pub(super) const SALT_LENGTH: usize = 20;

const ROUNDS: usize = 5000;

/// The value of `mysql.user.authentication_string` for that password.
///
/// The format is SHA-crypt with SHA-256. Libraries cut its salt to 16 bytes, and MySQL does not.
pub(super) fn hash(password: &Password, salt: &[u8]) -> Vec<u8> {
    let password = password.0.as_bytes();
    let alternate = sha256([password, salt, password]);
    let alternate = alternate.as_ref();

    let stretched = repeat_to(alternate, password.len());
    let length_bits = std::iter::successors(Some(password.len()), |rest| Some(rest >> 1))
        .take_while(|rest| *rest > 0)
        .map(|rest| if rest & 1 == 1 { alternate } else { password });
    let mut digest = sha256([password, salt, &stretched].into_iter().chain(length_bits));

    let of_password = sha256(std::iter::repeat_n(password, password.len()));
    let of_password = repeat_to(of_password.as_ref(), password.len());
    let of_salt = sha256(std::iter::repeat_n(salt, 16 + usize::from(digest.as_ref()[0])));
    let of_salt = repeat_to(of_salt.as_ref(), salt.len());
    for round in 0..ROUNDS {
        let (first, last) = if round % 2 == 1 {
            (of_password.as_slice(), digest.as_ref())
        } else {
            (digest.as_ref(), of_password.as_slice())
        };
        let second = if round % 3 == 0 { &[] } else { of_salt.as_slice() };
        let third = if round % 7 == 0 { &[] } else { of_password.as_slice() };
        digest = sha256([first, second, third, last]);
    }
    [b"$A$005$", salt, &encode(digest.as_ref())].concat()
}

fn sha256<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut context = Context::new(&SHA256);
    parts.into_iter().for_each(|part| context.update(part));
    context.finish()
}

fn repeat_to(bytes: &[u8], length: usize) -> Vec<u8> {
    bytes.iter().copied().cycle().take(length).collect()
}

/// SHA-crypt's own base 64, which takes the digest's bytes in a fixed shuffled order.
fn encode(digest: &[u8]) -> Vec<u8> {
    const DIGITS: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const ORDER: [usize; 32] = [
        0, 10, 20, 21, 1, 11, 12, 22, 2, 3, 13, 23, 24, 4, 14, 15, 25, 5, 6, 16, 26, 27, 7, 17, 18,
        28, 8, 9, 19, 29, 31, 30,
    ];
    let mut text = Vec::new();
    for group in ORDER.chunks(3) {
        let bits = group.iter().fold(0, |bits, index| bits << 8 | usize::from(digest[*index]));
        text.extend((0..=group.len()).map(|digit| DIGITS[bits >> (6 * digit) & 63]));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_the_one_that_the_server_makes() {
        // MySQL 8.4.2 stored this for `IDENTIFIED BY 'Abcdef-1'`.
        let stored = hex::decode(
            "244124303035244952454C5C1D0A4B684E0769236A6739036872087062565A4E2E6B72643566543072\
             3566566D7645514F2E6B674A714C6373443272764D536754586F633334",
        )
        .unwrap();
        assert_eq!(hash(&Password("Abcdef-1".into()), &stored[7..7 + SALT_LENGTH]), stored);
    }
}
