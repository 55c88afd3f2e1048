/* What iWARP lacks fails with EOPNOTSUPP. The suite checks that each test logs why. */
#include "fixture.h"

static void expect_no_queue_pair(enum ibv_qp_type type)
{
    struct queues q = make_queues(open_device());
    struct ibv_qp_init_attr asked = qp_attributes(q.cq);
    asked.qp_type = type;
    FAILS(ibv_create_qp(q.pd, &asked), NULL, EOPNOTSUPP);
}

TEST(ud) { expect_no_queue_pair(IBV_QPT_UD); }
TEST(uc) { expect_no_queue_pair(IBV_QPT_UC); }
TEST(xrc) { expect_no_queue_pair(IBV_QPT_XRC_SEND); }
TEST(raw_packet) { expect_no_queue_pair(IBV_QPT_RAW_PACKET); }

TEST(xrc_domain)
{
    uint32_t mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    struct ibv_xrcd_init_attr asked = {mask, -1, O_CREAT};
    FAILS(ibv_open_xrcd(open_device(), &asked), NULL, EOPNOTSUPP);
}

TEST(address_handle)
{
    struct ibv_ah_attr path = {.port_num = 1};
    FAILS(ibv_create_ah(make_queues(open_device()).pd, &path), NULL, EOPNOTSUPP);
}

TEST(udp_port_space)
{
    struct rdma_cm_id *id;
    OK(rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP));
    /* It still tells which device has an address, and leaves the port to others. */
    OK(rdma_bind_addr(id, address("127.0.0.1", 0)));
    CHECK(id->verbs);
    OK(rdma_bind_addr(make_id(), rdma_get_local_addr(id)));
    FAILS(rdma_listen(id, 1), -1, EOPNOTSUPP);
}

TEST(attach_multicast)
{
    struct end end = aimed_at(address("127.0.0.1", htons(7)));
    EQUAL(ibv_attach_mcast(end.id->qp, &(union ibv_gid){.raw = {0xff}}, 0), EOPNOTSUPP);
}

TEST(join_multicast)
{
    FAILS(rdma_join_multicast(make_id(), address("239.0.0.1", 0), NULL), -1, EOPNOTSUPP);
}
