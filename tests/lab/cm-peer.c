// The kernel's CM as a peer, with no verbs: it writes to /dev/infiniband/rdma_cm and makes QPNs up.
//
//   cm-peer listen  ADDRESS PORT COUNT [sidr]   accept until COUNT connections have closed
//   cm-peer connect ADDRESS PORT COUNT [sidr]   open and close COUNT connections, 16 at a time
//   cm-peer join    ADDRESS GROUP               be in a multicast group until killed
//
// To connect by GID, with AF_IB, write the two ports' GIDs as FROM,TO in place of ADDRESS.
// The first connection prints the queue pair attributes that the kernel has worked out.
#include <arpa/inet.h>
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <netdb.h>
#include <infiniband/ib.h>
#include <rdma/rdma_user_cm.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ADDR_RESOLVED = 0, ROUTE_RESOLVED = 2, REQUEST = 4, RESPONSE = 5, ESTABLISHED = 9, DISCONNECTED = 10, JOINED = 12 };
enum { QP_RC = 2, QP_UD = 4, QP_INIT = 1, QP_RTR = 2, QP_RTS = 3, WINDOW = 16, RESOLVE_MS = 5000 };

static int cm, sidr;
static struct sockaddr_in6 address;
static union { struct sockaddr_ib ib; struct __kernel_sockaddr_storage any; } gids[2];

static void command(const char *name, uint32_t code, const void *body, uint16_t size, uint16_t out) {
    struct { struct rdma_ucm_cmd_hdr header; char body[512]; } message = {.header = {code, size, out}};
    memcpy(message.body, body, size);
    if (write(cm, &message, sizeof message.header + size) < 0) err(1, "%s", name);
}

#define CALL(code, type, out, ...) \
    command(#code, RDMA_USER_CM_CMD_##code, &(struct rdma_ucm_##type){__VA_ARGS__}, sizeof(struct rdma_ucm_##type), out)
#define ASK(code, type, answer, ...) CALL(code, type, sizeof answer, .response = (uintptr_t)&answer, __VA_ARGS__)

static uint32_t create_id(void) {
    struct rdma_ucm_create_id_resp made;
    ASK(CREATE_ID, create_id, made, .uid = 1, .ps = gids->ib.sib_family ? RDMA_PS_IB : sidr ? RDMA_PS_UDP : RDMA_PS_TCP,
        .qp_type = sidr ? QP_UD : QP_RC);
    return made.id;
}

static struct rdma_ucm_conn_param offer(void) {
    static uint32_t serial;
    return (struct rdma_ucm_conn_param){
        .valid = 1, .qp_num = 0x400000 + (getpid() % 256 << 14) + serial++ % (1 << 14),
        .responder_resources = 1, .initiator_depth = 1, .retry_count = 7, .rnr_retry_count = 7,
    };
}

static void show_first(uint32_t id) {
    static int shown;
    struct ib_uverbs_qp_attr init, rtr, rts;
    char gid[INET6_ADDRSTRLEN];
    if (sidr || shown++) return;
    ASK(INIT_QP_ATTR, init_qp_attr, init, .id = id, .qp_state = QP_INIT);
    ASK(INIT_QP_ATTR, init_qp_attr, rtr, .id = id, .qp_state = QP_RTR);
    ASK(INIT_QP_ATTR, init_qp_attr, rts, .id = id, .qp_state = QP_RTS);
    printf("pkey index %u dlid %u path bits %u sl %u mtu %u rate %u depths %u %u retries %u %u timeout %u",
           init.pkey_index, rtr.ah_attr.dlid, rtr.ah_attr.src_path_bits, rtr.ah_attr.sl, rtr.path_mtu,
           rtr.ah_attr.static_rate, rtr.max_dest_rd_atomic, rts.max_rd_atomic, rts.retry_cnt, rts.rnr_retry, rts.timeout);
    if (rtr.ah_attr.is_global)
        printf(" grh %s hops %u", inet_ntop(AF_INET6, rtr.ah_attr.grh.dgid, gid, sizeof gid), rtr.ah_attr.grh.hop_limit);
    puts("");
}

static void resolve(uint32_t id) {
    if (gids->ib.sib_family)
        CALL(RESOLVE_ADDR, resolve_addr, 0, .id = id, .timeout_ms = RESOLVE_MS, .src_size = sizeof gids->ib,
             .dst_size = sizeof gids->ib, .src_addr = gids[0].any, .dst_addr = gids[1].any);
    else
        CALL(RESOLVE_IP, resolve_ip, 0, .id = id, .dst_addr = address, .timeout_ms = RESOLVE_MS);
}

static struct sockaddr_in6 parse(const char *ip, const char *port) {
    struct addrinfo *found;
    struct sockaddr_in6 parsed = {0};
    if (getaddrinfo(ip, port, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found)) errx(2, "bad address or port");
    return *(struct sockaddr_in6 *)memcpy(&parsed, found->ai_addr, found->ai_addrlen);
}

static int join(const char *group) {
    struct rdma_ucm_create_id_resp made;
    struct rdma_ucm_event_resp event;
    uint32_t id = create_id();
    CALL(BIND_IP, bind_ip, 0, .id = id, .addr = address);
    ASK(JOIN_IP_MCAST, join_ip_mcast, made, .id = id, .addr = parse(group, "0"));
    for (;;) {
        ASK(GET_EVENT, get_event, event);
        if (event.event == JOINED) puts("joined");
        else printf("event %u, status %d\n", event.event, (int)event.status);
    }
}

static int serve(int listening, int count) {
    int begun = 0, ended = 0, failed = 0;
    if (listening) {
        uint32_t id = create_id();
        CALL(BIND_IP, bind_ip, 0, .id = id, .addr = address);
        CALL(LISTEN, listen, 0, .id = id);
        puts("listening");
    }
    while (ended < count) {
        struct rdma_ucm_event_resp event;
        struct rdma_ucm_destroy_id_resp destroyed;
        for (; !listening && begun < count && begun < ended + WINDOW; begun++) resolve(create_id());
        ASK(GET_EVENT, get_event, event);
        switch (event.event) {
        case ADDR_RESOLVED:
            CALL(RESOLVE_ROUTE, resolve_route, 0, .id = event.id, .timeout_ms = RESOLVE_MS);
            continue;
        case ROUTE_RESOLVED:
            CALL(CONNECT, connect, 0, .id = event.id, .conn_param = offer());
            continue;
        case REQUEST:
            show_first(event.id);
            CALL(ACCEPT, accept, 0, .id = event.id, .uid = 1, .conn_param = offer());
            if (sidr) break;
            continue;
        case RESPONSE:
            show_first(event.id);
            CALL(ACCEPT, accept, 0, .id = event.id, .uid = 1);  // With no offer, this sends the RTU.
            CALL(DISCONNECT, disconnect, 0, .id = event.id);
            continue;
        case ESTABLISHED:
            if (sidr) break;
            continue;
        case DISCONNECTED:  // Destroying the ID sends the DREP, if one is due.
            break;
        default:
            printf("failed: event %u, status %d\n", event.event, (int)event.status);
            failed++;
        }
        ASK(DESTROY_ID, destroy_id, destroyed, .id = event.id);
        ended++;
    }
    printf("%d passed, %d failed\n", ended - failed, failed);
    return failed != 0;
}

int main(int argc, char **argv) {
    if ((cm = open("/dev/infiniband/rdma_cm", O_RDWR)) < 0) err(1, "rdma_cm");
    setlinebuf(stdout);
    if (argc == 4 && !strcmp(argv[1], "join")) {
        sidr = 1, address = parse(argv[2], "0");
        return join(argv[3]);
    }
    if (argc < 5 || (strcmp(argv[1], "listen") && strcmp(argv[1], "connect")))
        errx(2, "usage: listen|connect ADDRESS PORT COUNT [sidr], or join ADDRESS GROUP");
    sidr = argc > 5 && !strcmp(argv[5], "sidr");
    if (!strchr(argv[2], ',')) address = parse(argv[2], argv[3]);
    else for (int i = 0; i < 2; i++) {
        gids[i].ib = (struct sockaddr_ib){
            .sib_family = AF_IB, .sib_pkey = 0xffff, .sib_sid_mask = ~0ULL,
            .sib_sid = htobe64(RDMA_PS_IB << 16 | (i ? atoi(argv[3]) : 0)),
        };
        memcpy(&gids[i].ib.sib_addr, parse(strtok(i ? NULL : argv[2], ","), "0").sin6_addr.s6_addr, 16);
    }
    return serve(!strcmp(argv[1], "listen"), atoi(argv[4]));
}
