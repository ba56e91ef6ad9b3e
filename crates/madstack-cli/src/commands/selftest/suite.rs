//! All checks, in their order.

use madstack::wire::Class;
use madstack::{Port, Stack, Target};

use super::check::{self, Check, Miss, Verdict};
use super::machine::Machine;
use super::{Args, fabric, peer};

const WITHOUT_QP0: &str = "without_qp0";
const VIRTUAL_FUNCTION: &str = "virtual_function";

pub(super) struct Suite<'a> {
    pub(super) args: &'a Args,
    pub(super) stack: &'a Stack,
    pub(super) machine: &'a Machine,
    pub(super) ports: &'a [Port],
    /// The class that the CM speaks on, which is the daemon's choice if there is one.
    pub(super) class: Class,
    pub(super) peer: Option<Target>,
}

impl Suite<'_> {
    pub(super) async fn run(self) -> Vec<Check> {
        let mut all = Vec::new();
        for port in self.ports {
            all.extend(fabric::check(&self, port).await);
        }
        all.extend(peer::check(&self).await);
        let kinds = [
            self.of_kind(WITHOUT_QP0, &all, |port| port.has_cm() && !port.has_smi(), "no port here lacks QP0; run it on RoCE, or on a virtual function"),
            self.of_kind(VIRTUAL_FUNCTION, &all, |port| self.machine.is_virtual_function(port), "no port here shows as a virtual function; run it on one, outside a virtual machine"),
        ];
        all.extend(kinds.into_iter().flatten());
        all
    }

    /// A kind of port has no messages of its own. It is judged by the checks that ran on it.
    fn of_kind(
        &self,
        name: &'static str,
        done: &[Check],
        is_of_kind: impl Fn(&Port) -> bool,
        if_none: &str,
    ) -> Vec<Check> {
        let judge = |port: &Port| {
            let with = |result| {
                let found = done.iter().filter(|it| it.is_on(port) && it.result == result);
                found.map(|it| it.check).collect::<Vec<_>>().join(", ")
            };
            match (with(Verdict::Failed), with(Verdict::Passed)) {
                (failed, _) if !failed.is_empty() => {
                    Err(Miss::Failed(format!("it failed {failed}; see there")))
                }
                (_, passed) if !passed.is_empty() => Ok(format!("it passed {passed}")),
                _ if port.has_kernel_cm && !self.class.is_plain_vendor() => {
                    Err(Miss::Inapplicable(
                        "the kernel serves it; try it with --beside-kernel at both ends".into(),
                    ))
                }
                _ => Err(check::not_run("no check ran on it; name a peer that it leads to")),
            }
        };
        let ports = self.ports.iter().filter(|port| is_of_kind(port));
        let mut checks: Vec<_> =
            ports.map(|port| Check::new(name, Some(port), judge(port))).collect();
        if checks.is_empty() {
            checks.push(Check::new(name, None, Err(Miss::Inapplicable(if_none.into()))));
        }
        checks
    }
}

/// Every check, on a host where no stack opens.
pub(super) fn not_run(error: &madstack::Error) -> Vec<Check> {
    let names = fabric::NAMES.into_iter().chain(peer::NAMES.into_iter().flatten());
    let names = names.chain([WITHOUT_QP0, VIRTUAL_FUNCTION]);
    names.map(|name| Check::new(name, None, Err(check::not_run(error.kind())))).collect()
}
