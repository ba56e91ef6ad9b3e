//! Finding a node at the subnet administrator.

use madstack::wire::sa::{NodeRecord, query};
use madstack::{Guid, Result, Sa, Table};

/// The records of the port that has `guid`, or else those of each port of the node that has it.
pub(crate) async fn with_guid(sa: Sa, guid: Guid) -> Result<Table<NodeRecord>> {
    let ports = sa.table(query!(NodeRecord { node_info.port_guid: guid })).await?;
    if !ports.received().is_empty() {
        return Ok(ports);
    }
    sa.table(query!(NodeRecord { node_info.node_guid: guid })).await
}
