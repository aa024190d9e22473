//! The `#[tier]` attribute of `tests/servers`. Rust requires a crate of its own for an attribute.

use proc_macro::{TokenStream, TokenTree};

/// Makes a function a test of `tests/servers`, in the tier `Local`, `Kubernetes` or `Full`.
///
/// A module that several engines include can write `#[tier(Local on Postgres, MySql)]`. The test
/// is then in `Full` for every other engine.
#[proc_macro_attribute]
pub fn tier(arguments: TokenStream, function: TokenStream) -> TokenStream {
    let is_keyword = |token: &TokenTree| token.to_string() == "fn";
    let mut from_keyword = function.clone().into_iter().skip_while(|token| !is_keyword(token));
    let name = from_keyword.nth(1).expect("#[tier] belongs on a function");
    let registration = format!("crate::runner::register!({name}, {arguments});");
    TokenStream::from_iter([function, registration.parse().expect("these tokens parsed before")])
}
