//! How many rounds an update of thirty Solr members takes in the simulator.

use anyhow::Result;
use quorate_model::{Layout, update_rounds};

pub fn run(seeds: u64) -> Result<()> {
    println!("shards  replicas  managed: median  worst  one at a time: median");
    for (shards, replicas) in
        [(10, 3), (30, 2), (30, 3), (60, 2), (60, 3), (150, 2), (150, 3), (30, 1)]
    {
        let runs =
            (0..seeds).map(|seed| update_rounds(Layout { members: 30, shards, replicas }, seed));
        let (mut managed, mut single): (Vec<_>, Vec<_>) =
            runs.map(|run| run.map(<(_, _)>::from)).collect::<Result<_, _>>()?;
        managed.sort();
        single.sort();
        let (middle, last) = (managed.len() / 2, managed.len() - 1);
        println!(
            "{shards:>6}  {replicas:>8}  {:>15}  {:>5}  {:>21}",
            managed[middle], managed[last], single[middle]
        );
    }
    Ok(())
}
