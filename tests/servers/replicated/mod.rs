//! What every engine with a primary and its replicas keeps, beyond `conformance`.

mod archives;
mod certificates;
mod choice;
mod durability;
mod load;
mod readers;
mod tails;

use super::ENGINE;
