//! The structs. A field whose name begins with `_` stands for several that nobody here uses.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

/// `union ibv_gid`.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ibv_gid {
    /// The GID, in network byte order.
    pub raw: [u8; 16],
}

/// The union `wr` of [`ibv_send_wr`].
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "only the opcode says which field holds")]
#[doc(hidden)]
pub union ibv_send_target {
    pub rdma: ibv_send_rdma,
    pub ud: ibv_send_ud,
    pub _atomic: [u64; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct ibv_send_rdma {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct ibv_send_ud {
    pub ah: *mut ibv_ah,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

type Post<Queue, Request> =
    Option<unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int>;
type Create<Attributes, Made> =
    Option<unsafe extern "C" fn(*mut ibv_context, *mut Attributes) -> *mut Made>;

structs! {
    ibv_device {
        _ops: [usize; 2], node_type: c_int, transport_type: c_int, name: [c_char; 64],
        dev_name: [c_char; 64], dev_path: [c_char; 256], ibdev_path: [c_char; 256],
    }
    ibv_context_ops {
        _before_poll: [usize; 11],
        poll_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _before_srq: [usize; 7],
        post_srq_recv: Post<ibv_srq, ibv_recv_wr>,
        _before_send: [usize; 4],
        post_send: Post<ibv_qp, ibv_send_wr>,
        post_recv: Post<ibv_qp, ibv_recv_wr>,
        _rest: [usize; 5],
    }
    ibv_context {
        device: *mut ibv_device, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int,
        num_comp_vectors: c_int, mutex: pthread_mutex_t, abi_compat: *mut c_void,
    }
    /// The end of C's struct, which grows at its front.
    verbs_context {
        query_device_ex: Option<
            unsafe extern "C" fn(*mut ibv_context, *const c_void, *mut ibv_device_attr_ex, usize) -> c_int,
        >,
        _flows: [usize; 5],
        create_qp_ex: Create<ibv_qp_init_attr_ex, ibv_qp>,
        get_srq_num: Option<unsafe extern "C" fn(*mut ibv_srq, *mut u32) -> c_int>,
        create_srq_ex: Create<ibv_srq_init_attr_ex, ibv_srq>,
        open_xrcd: Create<ibv_xrcd_init_attr, ibv_xrcd>,
        _close_xrcd: usize, _placeholder: u64, sz: usize, context: ibv_context,
    }
    ibv_device_attr {
        fw_ver: [c_char; 64], node_guid: u64, sys_image_guid: u64, max_mr_size: u64,
        page_size_cap: u64, vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: c_int,
        max_qp_wr: c_int, device_cap_flags: c_uint, max_sge: c_int, max_sge_rd: c_int,
        max_cq: c_int, max_cqe: c_int, max_mr: c_int, max_pd: c_int, max_qp_rd_atom: c_int,
        max_ee_rd_atom: c_int, max_res_rd_atom: c_int, max_qp_init_rd_atom: c_int,
        max_ee_init_rd_atom: c_int, atomic_cap: c_uint, max_ee: c_int, max_rdd: c_int,
        max_mw: c_int, max_raw_ipv6_qp: c_int, max_raw_ethy_qp: c_int, max_mcast_grp: c_int,
        max_mcast_qp_attach: c_int, max_total_mcast_qp_attach: c_int, max_ah: c_int,
        max_fmr: c_int, max_map_per_fmr: c_int, max_srq: c_int, max_srq_wr: c_int,
        max_srq_sge: c_int, max_pkeys: u16, local_ca_ack_delay: u8, phys_port_cnt: u8,
    }
    /// The start of C's struct, which grows at its end.
    ibv_device_attr_ex { orig_attr: ibv_device_attr, _between: [u64; 6], device_cap_flags_ex: u64 }
    /// As far as the exported `ibv_query_port` fills it in, with room for the rest.
    ibv_port_attr {
        state: c_uint, max_mtu: c_uint, active_mtu: c_uint, gid_tbl_len: c_int,
        port_cap_flags: u32, max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32,
        pkey_tbl_len: u16, lid: u16, sm_lid: u16, lmc: u8, max_vl_num: u8, sm_sl: u8,
        subnet_timeout: u8, init_type_reply: u8, active_width: u8, active_speed: u8,
        phys_state: u8, link_layer: u8, flags: u8, port_cap_flags2: u16, _later: [u32; 3],
    }
    /// `element` is a pointer to the object, or for a port's event its number as a C `int`.
    ibv_async_event { element: *mut c_void, event_type: c_uint }

    ibv_pd { context: *mut ibv_context, handle: u32 }
    ibv_xrcd_init_attr { comp_mask: u32, fd: c_int, oflags: c_int }
    ibv_xrcd { context: *mut ibv_context }
    ibv_mr {
        context: *mut ibv_context, pd: *mut ibv_pd, addr: *mut c_void, length: usize,
        handle: u32, lkey: u32, rkey: u32,
    }

    ibv_comp_channel { context: *mut ibv_context, fd: c_int, refcnt: c_int }
    ibv_cq {
        context: *mut ibv_context, channel: *mut ibv_comp_channel, cq_context: *mut c_void,
        handle: u32, cqe: c_int, mutex: pthread_mutex_t, cond: pthread_cond_t,
        comp_events_completed: u32, async_events_completed: u32,
    }
    ibv_wc {
        wr_id: u64, status: c_uint, opcode: c_uint, vendor_err: u32, byte_len: u32,
        imm_data: u32, qp_num: u32, src_qp: u32, wc_flags: c_uint, pkey_index: u16, slid: u16,
        sl: u8, dlid_path_bits: u8,
    }

    ibv_global_route {
        dgid: ibv_gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
    }
    ibv_grh {
        version_tclass_flow: u32, paylen: u16, next_hdr: u8, hop_limit: u8, sgid: ibv_gid,
        dgid: ibv_gid,
    }
    ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8,
        is_global: u8, port_num: u8,
    }
    ibv_ah { context: *mut ibv_context, pd: *mut ibv_pd, handle: u32 }

    ibv_srq_attr { max_wr: u32, max_sge: u32, srq_limit: u32 }
    ibv_srq_init_attr { srq_context: *mut c_void, attr: ibv_srq_attr }
    ibv_tm_cap { max_num_tags: u32, max_ops: u32 }
    ibv_srq_init_attr_ex {
        srq_context: *mut c_void, attr: ibv_srq_attr, comp_mask: u32, srq_type: c_uint,
        pd: *mut ibv_pd, xrcd: *mut ibv_xrcd, cq: *mut ibv_cq, tm_cap: ibv_tm_cap,
    }
    ibv_srq {
        context: *mut ibv_context, srq_context: *mut c_void, pd: *mut ibv_pd, handle: u32,
        mutex: pthread_mutex_t, cond: pthread_cond_t, events_completed: u32,
    }

    ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32,
    }
    ibv_qp_init_attr {
        qp_context: *mut c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq,
        cap: ibv_qp_cap, qp_type: c_uint, sq_sig_all: c_int,
    }
    ibv_rx_hash_conf {
        rx_hash_function: u8, rx_hash_key_len: u8, rx_hash_key: *mut u8, rx_hash_fields_mask: u64,
    }
    ibv_qp_init_attr_ex {
        qp_context: *mut c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq,
        cap: ibv_qp_cap, qp_type: c_uint, sq_sig_all: c_int, comp_mask: u32, pd: *mut ibv_pd,
        xrcd: *mut ibv_xrcd, create_flags: u32, max_tso_header: u16, rwq_ind_tbl: *mut c_void,
        rx_hash_conf: ibv_rx_hash_conf, source_qpn: u32, send_ops_flags: u64,
    }
    ibv_qp_attr {
        qp_state: c_uint, cur_qp_state: c_uint, path_mtu: c_uint, path_mig_state: c_uint,
        qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: c_uint,
        cap: ibv_qp_cap, ah_attr: ibv_ah_attr, alt_ah_attr: ibv_ah_attr, pkey_index: u16,
        alt_pkey_index: u16, en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8,
        max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8,
        rnr_retry: u8, alt_port_num: u8, alt_timeout: u8, rate_limit: u32,
    }
    ibv_qp {
        context: *mut ibv_context, qp_context: *mut c_void, pd: *mut ibv_pd,
        send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq, handle: u32, qp_num: u32,
        state: c_uint, qp_type: c_uint, mutex: pthread_mutex_t, cond: pthread_cond_t,
        events_completed: u32,
    }
    ibv_ece { vendor_id: u32, options: u32, comp_mask: u32 }

    ibv_sge { addr: u64, length: u32, lkey: u32 }
    ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge: c_int,
        opcode: c_uint, send_flags: c_uint, imm_data: u32, wr: ibv_send_target, qp_type: u32,
        _bind_mw: [u64; 6],
    }
    ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int }
}
