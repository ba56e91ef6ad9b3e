//! Service ID resolution (SIDR): finding the datagram queue pair of a service.

use super::SidrStatus;
use crate::{CommId, Oui, PKey, QKey, Qpn, ServiceId, layout};

layout! {
    /// Asks which queue pair serves a service ID (12.11.1).
    pub struct SidrReq[232] {
        /// The requester's name for this exchange.
        request_id: CommId = 0,
        /// The partition.
        pkey: PKey = 4,
        /// The service that is asked for.
        service_id: ServiceId = 8,
        /// For the listener's application. An [`IpHeader`](super::IpHeader) may come first.
        private_data: [u8; 216] = 16,
    }

    /// Answers a [`SidrReq`] (12.11.2).
    pub struct SidrRep[232] {
        /// The requester's name for this exchange.
        request_id: CommId = 0,
        /// The outcome.
        status: SidrStatus = 4,
        /// How many bytes of [`Self::info`] are valid.
        info_length: u8 = 5,
        /// A part of [`Self::ece_vendor_id`].
        ece_vendor_high: u16 = 6,
        /// The service's queue pair.
        qpn: Qpn = 8,
        /// A part of [`Self::ece_vendor_id`].
        ece_vendor_low: u8 = 11,
        /// The service that was asked for.
        service_id: ServiceId = 12,
        /// The key of the service's queue pair.
        qkey: QKey = 20,
        /// More about the status, such as where a redirect leads.
        info: [u8; 72] = 24,
        /// For the requester's application.
        private_data: [u8; 136] = 96,
    }
}

impl SidrRep {
    /// The vendor whose options are in the attribute modifier, or zero.
    pub fn ece_vendor_id(&self) -> Oui {
        Oui::from_low_bits(
            u32::from(self.ece_vendor_high()) << 8 | u32::from(self.ece_vendor_low()),
        )
    }

    /// Sets [`Self::ece_vendor_id`], which is spread over two spare fields.
    pub fn set_ece_vendor_id(&mut self, vendor: Oui) -> &mut Self {
        self.set_ece_vendor_high((vendor.get() >> 8) as u16).set_ece_vendor_low(vendor.get() as u8)
    }
}
