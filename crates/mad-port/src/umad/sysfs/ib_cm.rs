//! What depends on the kernel's connection manager.

use super::{Sysfs, sorted_list};

/// What a module gives. One that only serves others gives nothing, and an unknown one is named.
fn purpose(module: &str) -> Option<&str> {
    Some(match module {
        "ib_cm" | "rtrs_core" => return None,
        "rdma_cm" | "rdma_ucm" => "rdma_cm and so every librdmacm program",
        "ib_ipoib" => "IPoIB (which needs it for connected mode)",
        "nvme_rdma" | "nvmet_rdma" => "NVMe-oF over RDMA",
        "rpcrdma" | "xprtrdma" | "svcrdma" => "NFS over RDMA",
        "ib_iser" | "ib_isert" => "iSER",
        "ib_srp" | "ib_srpt" => "SRP",
        "rds_rdma" => "RDS over RDMA",
        "ko2iblnd" => "Lustre over RDMA",
        "cifs" | "ksmbd" => "SMB (which needs it for SMB Direct)",
        "9pnet_rdma" => "9P over RDMA",
        "rtrs_client" | "rtrs_server" | "rnbd_client" | "rnbd_server" => "RNBD",
        unknown => unknown,
    })
}

impl Sysfs {
    /// What unloading `ib_cm` would take away, and the command that does it.
    pub(in crate::umad) fn ib_cm_users(&self) -> String {
        if !self.root.join("sys/module/ib_cm/holders").exists() {
            return "rdma_cm and all that uses it (it is built in, so that takes another kernel)"
                .to_owned();
        }
        let mut modules = Vec::new();
        self.add_with_holders("ib_cm".to_owned(), &mut Vec::new(), &mut modules);
        let mut users = Vec::new();
        for user in modules.iter().rev().filter_map(|module| purpose(module)) {
            if !users.contains(&user) {
                users.push(user);
            }
        }
        let users = if users.is_empty() { "nothing now loaded" } else { &users.join(", ") };
        format!("{users} (`modprobe -r {}`)", modules.join(" "))
    }

    /// Adds `module` to `order` after all that hold it, which is the order of unloading.
    fn add_with_holders(&self, module: String, seen: &mut Vec<String>, order: &mut Vec<String>) {
        if seen.contains(&module) {
            return;
        }
        seen.push(module.clone());
        let holders = self.root.join("sys/module").join(&module).join("holders");
        for holder in sorted_list(&holders).unwrap_or_default() {
            self.add_with_holders(holder, seen, order);
        }
        order.push(module);
    }
}
