/* --port-offset, for a program that serves TCP and RDMA on one number. */
#include "fixture.h"

#include <sys/mman.h>

static int tcp_listener(uint16_t port)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    bool listens = !bind(fd, address("127.0.0.1", port), sizeof(struct sockaddr_in)) && !listen(fd, 1);
    return listens ? fd : -1;
}

static uint16_t port_of(int fd)
{
    struct sockaddr_in bound;
    OK(getsockname(fd, &bound, &(socklen_t){sizeof bound}));
    return bound.sin_port;
}

static void expect_advice(int log)
{
    char text[1024] = "";
    CHECK(pread(log, text, sizeof text - 1, 0) > 0 && strstr(text, "--port-offset"));
}

static int capture_log(void)
{
    int log = memfd_create("log", 0);
    EQUAL(dup2(log, STDERR_FILENO), STDERR_FILENO);
    return log;
}

TEST(the_program_sees_its_own_numbers)
{
    OK(setenv("IWARP_PORT_OFFSET", "10000", 1));
    uint16_t port = port_of(tcp_listener(0));
    struct rdma_cm_id *listener = make_id();
    OK(rdma_bind_addr(listener, address("127.0.0.1", port)) || rdma_listen(listener, 1));
    FAILS(tcp_listener(htons(ntohs(port) + 10000)), -1, EADDRINUSE);
    struct pair p = connect_to(listener, "127.0.0.1");
    exchange(&p.client, &p.server);
    CHECK(rdma_get_src_port(p.server.id) == port && rdma_get_dst_port(p.client.id) == port);
    EQUAL(rdma_get_src_port(p.client.id), rdma_get_dst_port(p.server.id));

    /* A port that the system chooses has a number for the program too. */
    p = connected();
    exchange(&p.client, &p.server);
}

TEST(without_it_the_log_names_it_when_tcp_was_first)
{
    int log = capture_log();
    FAILS(rdma_bind_addr(make_id(), address("127.0.0.1", port_of(tcp_listener(0)))), -1, EADDRINUSE);
    expect_advice(log);
}

TEST(and_when_rdma_was_first)
{
    int log = capture_log(), spare = tcp_listener(0);
    uint16_t port = port_of(spare);
    OK(close(spare));
    struct rdma_cm_id *listener = make_id();
    OK(rdma_bind_addr(listener, address("127.0.0.1", port)) || rdma_listen(listener, 1));
    EQUAL(lseek(log, 0, SEEK_END), 0);
    FAILS(tcp_listener(port), -1, EADDRINUSE);
    expect_advice(log);
}
