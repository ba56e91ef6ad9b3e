//! Multicast groups for a daemon's clients, who need no access to the port.

use mad_wire::Method;
use mad_wire::sa::{McMemberRecord, component};

use super::{Engine, Job};
use crate::{Cause, GroupQuery, Handle, Holding, Standing};

impl Engine {
    pub(super) fn join(&mut self, handle: Handle, group: &GroupQuery) -> Result<(), Cause> {
        self.confine_group(group)?;
        self.hold(handle, group.port, Holding::Group(group.query()), group.upkeep())
    }

    /// Takes a predecessor's membership on, even if the port or the SA is not there at the moment.
    pub fn restore_group(&mut self, handle: Handle, group: &GroupQuery, known: Option<Standing>) {
        let holding = Holding::Group(group.query()).with_defaults();
        let holding = known.map_or(holding, |known| holding.named_by(&known.answer));
        self.call(|engine| {
            engine.restore_holder(engine.key(handle), group.port, (holding, group.upkeep()), known);
        });
    }

    pub(super) fn find_group(&mut self, handle: Handle, group: &GroupQuery) -> Result<(), Cause> {
        self.confine_group(group)?;
        self.recheck_if_down(group.port);
        let request = group.query().to_mad(Method::GET);
        let transaction = self.request_of_sa(group.port, request, group.upkeep().patience)?;
        self.begin(self.key(handle), Job::GroupQuery(transaction));
        self.by_transaction.insert(transaction, self.key(handle));
        Ok(())
    }

    /// A container must name one of its partitions. The SA checks that the group is in that one.
    fn confine_group(&self, group: &GroupQuery) -> Result<(), Cause> {
        let (namespace, port) = (self.caller.namespace, self.port(group.port)?);
        let pkey = group.query().get(component!(McMemberRecord, pkey));
        let is_in = |pkey| port.interfaces_in(namespace).any(|it| it.is_in_partition(pkey));
        (namespace.is_own() || pkey.is_some_and(is_in)).then_some(()).ok_or(Cause::OutsideNamespace)
    }
}
