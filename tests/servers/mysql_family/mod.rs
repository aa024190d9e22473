//! What MySQL and MariaDB both have to do. Each engine's module includes this one, with its `ENGINE`.

mod earlier_data;
mod everyday;

use super::ENGINE;
