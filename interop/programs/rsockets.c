/* The calls of rsocket.h, where they have to behave as TCP's do. */
#include "tasks.h"

#include <netinet/tcp.h>
#include <rdma/rsocket.h>

struct ends {
    int client, server;
};

static void set(int socket, int level, int name, int value)
{
    OK(rsetsockopt(socket, level, name, &value, sizeof value));
}

static int get(int socket, int level, int name)
{
    int value = -1;
    socklen_t length = sizeof value;
    OK(rgetsockopt(socket, level, name, &value, &length));
    return value;
}

static in_port_t port_of(int socket)
{
    struct sockaddr_in6 own;
    socklen_t length = sizeof own;
    OK(rgetsockname(socket, (struct sockaddr *)&own, &length));
    return own.sin6_port;
}

static int bound_to(const char *ip)
{
    struct sockaddr *any = address(ip, 0);
    int socket = rsocket(any->sa_family, SOCK_STREAM, 0);
    OK(rbind(socket, any, sizeof(struct sockaddr_storage)));
    return socket;
}

static int listening(void)
{
    int listener = bound_to("127.0.0.1");
    OK(rlisten(listener, 4));
    return listener;
}

static int dial(int socket, in_port_t port)
{
    return rconnect(socket, address("127.0.0.1", port), sizeof(struct sockaddr_in));
}

/* The client connects before anybody accepts. */
static struct ends through(int listener)
{
    int client = rsocket(AF_INET, SOCK_STREAM, 0);
    OK(dial(client, port_of(listener)));
    struct ends ends = {client, raccept(listener, NULL, NULL)};
    CHECK(ends.server >= 0);
    return ends;
}

static short polled(int socket, short events, int timeout_ms)
{
    struct pollfd entry = {socket, events, 0};
    CHECK(rpoll(&entry, 1, timeout_ms) >= 0);
    return entry.revents;
}

static void expect_text(int socket, const char *text, int flags)
{
    char got[64] = "";
    EQUAL(rrecv(socket, got, strlen(text), flags), strlen(text));
    OK(strcmp(got, text));
}

TEST(the_ends_know_their_addresses_in_both_families)
{
    const char *hosts[] = {"127.0.0.1", "::1"};
    for (size_t i = 0; i < COUNT(hosts); i++) {
        int listener = bound_to(hosts[i]), client = bound_to(hosts[i]);
        struct sockaddr_in6 peer;
        socklen_t length = sizeof peer;
        in_port_t chosen = port_of(client);
        OK(rlisten(listener, 0));
        FAILS(rgetpeername(client, (struct sockaddr *)&peer, &length), -1, ENOTCONN);
        OK(rconnect(client, address(hosts[i], port_of(listener)), sizeof peer));
        int server = raccept(listener, (struct sockaddr *)&peer, &length);
        EQUAL(length, i ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in));
        EQUAL(peer.sin6_port, chosen);
        EQUAL(port_of(server), port_of(listener));
        OK(rgetpeername(client, (struct sockaddr *)&peer, &length));
        EQUAL(peer.sin6_port, port_of(listener));
    }
}

TEST(a_connect_that_does_not_block_tells_its_outcome_by_poll)
{
    int listener = listening(), closed = bound_to("127.0.0.1");
    OK(rfcntl(listener, F_SETFL, O_NONBLOCK));
    FAILS(raccept(listener, NULL, NULL), -1, EAGAIN);
    int client = rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    FAILS(dial(client, port_of(listener)), -1, EINPROGRESS);
    EQUAL(polled(client, POLLOUT, PATIENCE_MS), POLLOUT);
    OK(get(client, SOL_SOCKET, SO_ERROR));
    EQUAL(polled(listener, POLLIN, PATIENCE_MS), POLLIN);
    OK(rfcntl(raccept(listener, NULL, NULL), F_GETFL) & O_NONBLOCK);

    client = rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    FAILS(dial(client, port_of(closed)), -1, EINPROGRESS);
    EQUAL(polled(client, POLLOUT, PATIENCE_MS), POLLOUT | POLLERR | POLLHUP);
    EQUAL(get(client, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    OK(get(client, SOL_SOCKET, SO_ERROR));
    FAILS(dial(rsocket(AF_INET, SOCK_STREAM, 0), port_of(closed)), -1, ECONNREFUSED);
}

TEST(a_refused_rsocket_can_connect_again)
{
    int late = bound_to("127.0.0.1"), client = rsocket(AF_INET, SOCK_STREAM, 0);
    FAILS(dial(client, port_of(late)), -1, ECONNREFUSED);
    OK(rlisten(late, 1));
    OK(dial(client, port_of(late)));
    FAILS(dial(client, port_of(late)), -1, EISCONN);
}

static void *accept_in_vain(void *listener)
{
    FAILS(raccept(*(int *)listener, NULL, NULL), -1, EINVAL);
    return NULL;
}

TEST(a_shutdown_stops_a_thread_that_waits_to_accept)
{
    int listener = listening();
    through(listener);
    struct sleeper acceptor = start_sleeper(accept_in_vain, &listener);
    OK(rshutdown(listener, SHUT_RDWR));
    OK(pthread_join(acceptor.thread, NULL));
}

static void *time_out(void *socket)
{
    OK(polled(*(int *)socket, POLLIN, 1));
    return NULL;
}

TEST(threads_that_have_waited_leave_no_descriptor)
{
    struct ends e = through(listening());
    EQUAL(rwrite(e.client, "up", 2), 2);
    expect_text(e.server, "up", 0);
    int before = entries("/proc/self/fd");
    for (int i = 0; i < 40; i++) {
        pthread_t thread;
        OK(pthread_create(&thread, NULL, time_out, &e.server));
        OK(pthread_join(thread, NULL));
    }
    /* The device may open one for itself at its first poll. */
    CHECK(entries("/proc/self/fd") < before + 4);
}

static void *receive_all_of_it(void *socket)
{
    expect_text(*(int *)socket, "one two", MSG_WAITALL);
    return NULL;
}

TEST(the_flags_of_a_receive_are_obeyed)
{
    struct ends e = through(listening());
    char byte;
    FAILS(rrecv(e.server, &byte, 1, MSG_DONTWAIT), -1, EAGAIN);
    EQUAL(rsend(e.client, "one ", 4, MSG_NOSIGNAL), 4);
    expect_text(e.server, "on", MSG_PEEK);
    expect_text(e.server, "one ", MSG_PEEK);
    struct sleeper receiver = start_sleeper(receive_all_of_it, &e.server);
    EQUAL(rsendto(e.client, "two!", 4, 0, NULL, 0), 4);
    OK(pthread_join(receiver.thread, NULL));
    char rest[8];
    EQUAL(rrecvfrom(e.server, rest, sizeof rest, 0, NULL, NULL), 1);
}

TEST(every_vector_is_sent_and_filled)
{
    struct ends e = through(listening());
    char text[] = "abcdefghijklmnopqrstuvwxyz0123456789", got[sizeof text] = "";
    struct iovec out[2 * 36] = {0}, in[] = {{got, 5}, {NULL, 0}, {got + 5, 31}};
    for (size_t i = 0; i < 36; i++)
        out[2 * i] = (struct iovec){text + i, 1};
    EQUAL(rwritev(e.client, out, COUNT(out)), 36);
    EQUAL(rrecvmsg(e.server, &(struct msghdr){.msg_iov = in, .msg_iovlen = 3}, MSG_WAITALL), 36);
    OK(strcmp(got, text));
    EQUAL(rsendmsg(e.server, &(struct msghdr){.msg_iov = out + 20, .msg_iovlen = 14}, 0), 7);
    EQUAL(rreadv(e.client, in, 3), 7);
    OK(memcmp(got, "klmnopqh", 8));
}

TEST(a_reader_that_stops_holds_the_writer_back)
{
    enum { RING = 8192 };
    static char bytes[4 * RING];
    int listener = listening();
    set(listener, SOL_SOCKET, SO_RCVBUF, RING / 2);
    struct ends e = through(listener);
    EQUAL(get(e.server, SOL_SOCKET, SO_RCVBUF), RING);
    EQUAL(rsend(e.client, bytes, RING, 0), RING);
    FAILS(rsend(e.client, bytes, 1, MSG_DONTWAIT), -1, EAGAIN);
    OK(polled(e.client, POLLOUT, 20));
    EQUAL(rrecv(e.server, bytes, RING / 2, MSG_WAITALL), RING / 2);
    EQUAL(polled(e.client, POLLOUT, PATIENCE_MS), POLLOUT);
    EQUAL(rsend(e.client, bytes, sizeof bytes, MSG_DONTWAIT), RING / 2);
}

TEST(one_direction_outlives_the_other)
{
    struct ends e = through(listening());
    char byte;
    EQUAL(rwrite(e.client, "ask", 3), 3);
    OK(rshutdown(e.client, SHUT_WR));
    FAILS(rwrite(e.client, "x", 1), -1, EPIPE);
    EQUAL(polled(e.server, POLLRDHUP, PATIENCE_MS), POLLRDHUP);
    expect_text(e.server, "ask", 0);
    OK(rread(e.server, &byte, 1));
    EQUAL(rwrite(e.server, "answer", 6), 6);
    OK(rclose(e.server));
    /* A hang-up waits for the last byte. */
    EQUAL(polled(e.client, POLLRDHUP, PATIENCE_MS), POLLRDHUP);
    expect_text(e.client, "answer", 0);
    EQUAL(polled(e.client, POLLIN, PATIENCE_MS), POLLIN | POLLHUP);
    OK(rread(e.client, &byte, 1));
    FAILS(rclose(e.server), -1, EBADF);
}

TEST(bytes_that_are_written_before_a_close_and_an_exit_arrive)
{
    enum { LENGTH = 3 << 20 };
    unsigned char *bytes = calloc(LENGTH + 1, 1);
    int listener = listening();
    in_port_t port = port_of(listener);
    pid_t child = fork_child();
    if (child == 0) {
        int client = rsocket(AF_INET, SOCK_STREAM, 0);
        OK(dial(client, port));
        for (size_t i = 0; i < LENGTH; i++)
            bytes[i] = i % 251;
        EQUAL(rwrite(client, bytes, LENGTH), LENGTH);
        OK(rclose(client));
        exit(0);
    }
    EQUAL(rrecv(raccept(listener, NULL, NULL), bytes, LENGTH + 1, MSG_WAITALL), LENGTH);
    for (size_t i = 0; i < LENGTH; i++)
        EQUAL(bytes[i], i % 251);
    expect_success(child);
}

TEST(a_client_that_restarts_connects_at_once_from_its_old_port)
{
    int listener = listening(), spare = bound_to("127.0.0.1");
    in_port_t own = port_of(spare), port = port_of(listener);
    OK(rclose(spare));
    for (int i = 0; i < 3; i++) {
        pid_t child = fork_child();
        if (child == 0) {
            int client = rsocket(AF_INET, SOCK_STREAM, 0);
            set(client, SOL_SOCKET, SO_REUSEADDR, 1);
            OK(rbind(client, address("127.0.0.1", own), sizeof(struct sockaddr_in)));
            OK(dial(client, port));
            EQUAL(rwrite(client, "here", 4), 4);
            pause();
        }
        /* The server never closes the old one. */
        int server = raccept(listener, NULL, NULL);
        expect_text(server, "here", 0);
        OK(kill(child, SIGKILL));
        status_of(child);
        CHECK(polled(server, POLLIN, PATIENCE_MS) & POLLHUP);
    }
}

static void *poll_both(void *entries)
{
    EQUAL(rpoll(entries, 2, -1), 1);
    return NULL;
}

TEST(poll_and_select_mix_rsockets_with_other_descriptors)
{
    struct ends e = through(listening());
    int ends[2];
    char byte;
    OK(pipe(ends));
    struct pollfd entries[] = {{e.server, POLLIN, 0}, {ends[0], POLLIN, 0}};
    for (int i = 0; i < 2; i++) {
        struct sleeper poller = start_sleeper(poll_both, entries);
        EQUAL(i ? write(ends[1], "x", 1) : rwrite(e.client, "x", 1), 1);
        OK(pthread_join(poller.thread, NULL));
        EQUAL(entries[i].revents, POLLIN);
        EQUAL(i ? 1 : rread(e.server, &byte, 1), 1);
    }

    fd_set reads, writes;
    FD_ZERO(&reads);
    FD_ZERO(&writes);
    FD_SET(e.server, &reads);
    OK(rselect(FD_SETSIZE, &reads, NULL, NULL, &(struct timeval){0, 5000}));
    FD_SET(e.server, &reads);
    FD_SET(ends[0], &reads);
    FD_SET(e.client, &writes);
    EQUAL(rselect(FD_SETSIZE, &reads, &writes, NULL, NULL), 2);
    CHECK(FD_ISSET(ends[0], &reads) && !FD_ISSET(e.server, &reads) && FD_ISSET(e.client, &writes));
    /* A hang-up is no exception, so this waits to the end. */
    struct timeval moment = {0, 5000};
    OK(close(ends[1]));
    FD_ZERO(&writes);
    FD_SET(ends[0], &writes);
    OK(rselect(FD_SETSIZE, NULL, NULL, &writes, &moment));
    CHECK(moment.tv_usec == 0 && !FD_ISSET(ends[0], &writes));
    OK(close(ends[0]));
    FAILS(rselect(FD_SETSIZE, &reads, NULL, NULL, NULL), -1, EBADF);
}

static void ignore(int signal)
{
    (void)signal;
}

static void *be_interrupted(void *socket)
{
    char byte;
    FAILS(rread(*(int *)socket, &byte, 1), -1, EINTR);
    return NULL;
}

TEST(a_wait_ends_at_a_signal_a_cancellation_or_its_timeout)
{
    struct ends e = through(listening());
    OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL));
    struct sleeper reader = start_sleeper(be_interrupted, &e.server);
    /* Its first sleep may have been for a lock. */
    while (pthread_tryjoin_np(reader.thread, NULL) == EBUSY)
        pthread_kill(reader.thread, SIGUSR1);
    void *result;
    reader = start_sleeper(be_interrupted, &e.server);
    OK(pthread_cancel(reader.thread));
    OK(pthread_join(reader.thread, &result));
    CHECK(result == PTHREAD_CANCELED);

    char byte;
    struct timeval moment = {0, 5000};
    OK(rsetsockopt(e.server, SOL_SOCKET, SO_RCVTIMEO, &moment, sizeof moment));
    FAILS(rread(e.server, &byte, 1), -1, EAGAIN);
    EQUAL(rwrite(e.client, "x", 1), 1);
    EQUAL(polled(e.server, POLLIN, PATIENCE_MS), POLLIN);
}

TEST(the_peer_writes_a_mapping_until_it_is_unmapped)
{
    int listener = listening(), client = rsocket(AF_INET, SOCK_STREAM, 0);
    char mapped[] = "........", other[1], byte;
    set(client, SOL_RDMA, RDMA_IOMAPSIZE, 1);
    OK(dial(client, port_of(listener)));
    int server = raccept(listener, NULL, NULL);
    EQUAL(riomap(server, mapped, 6, PROT_WRITE, 0, 100), 100);
    FAILS(riomap(server, other, 1, PROT_WRITE, 0, 0), -1, ENOMEM);
    EQUAL(riomap(server, other, 1, PROT_NONE, 0, -1), (off_t)other);
    EQUAL(rwrite(server, "mapped", 6), 6);
    expect_text(client, "mapped", 0);

    FAILS(riowrite(client, "x", 1, 99, 0), -1, EINVAL);
    EQUAL(riowrite(client, "too long", 8, 102, 0), 4);
    EQUAL(rwrite(client, "look", 4), 4);
    expect_text(server, "look", 0);
    OK(strcmp(mapped, "..too .."));

    OK(riounmap(server, mapped, 6));
    FAILS(riounmap(server, mapped, 6), -1, EINVAL);
    riowrite(client, "late", 4, 100, 0);
    FAILS(rread(server, &byte, 1), -1, EPROTO);
    OK(strcmp(mapped, "..too .."));
}

TEST(a_mapping_can_be_written_while_the_stream_is_full)
{
    enum { RING = 4096, LENGTH = 8 << 20 };
    char *from = calloc(LENGTH, 1), *to = calloc(LENGTH, 1);
    int listener = listening();
    set(listener, SOL_SOCKET, SO_RCVBUF, RING / 2);
    struct ends e = through(listener);
    OK(riomap(e.server, to, LENGTH, PROT_WRITE, 0, 0));
    EQUAL(rwrite(e.server, "go", 2), 2);
    expect_text(e.client, "go", 0);
    EQUAL(rwrite(e.client, from, RING), RING);
    from[LENGTH - 1] = 1;
    EQUAL(riowrite(e.client, from, LENGTH, 0, 0), LENGTH);
    OK(rclose(e.client));
    EQUAL(rrecv(e.server, from, RING + 1, MSG_WAITALL), RING);
    EQUAL(to[LENGTH - 1], 1);
}

TEST(options_are_kept_and_mistakes_have_their_numbers)
{
    int socket = rsocket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), value = 1;
    set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    set(socket, SOL_RDMA, RDMA_SQSIZE, 1);
    set(socket, SOL_SOCKET, SO_SNDBUF, -1);
    EQUAL(get(socket, IPPROTO_TCP, TCP_NODELAY), 1);
    EQUAL(get(socket, SOL_RDMA, RDMA_SQSIZE), 16);
    EQUAL(get(socket, SOL_SOCKET, SO_SNDBUF), 4096);
    EQUAL(rfcntl(socket, F_GETFD), FD_CLOEXEC);
    FAILS(rsetsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &value, 1), -1, EINVAL);
    FAILS(rsetsockopt(socket, SOL_SOCKET, SO_BROADCAST, &value, sizeof value), -1, EOPNOTSUPP);
    FAILS(rwrite(socket, "x", 1), -1, ENOTCONN);
    FAILS(raccept(socket, NULL, NULL), -1, EINVAL);
    FAILS(rbind(socket, address("::1", 0), sizeof(struct sockaddr_in6)), -1, EAFNOSUPPORT);
    FAILS(rread(STDIN_FILENO, &value, 1), -1, EBADF);
    FAILS(rsocket(AF_INET, SOCK_DGRAM, 0), -1, EOPNOTSUPP);
    OK(dial(socket, port_of(listening())));
    FAILS(rsetsockopt(socket, SOL_RDMA, RDMA_RQSIZE, &value, sizeof value), -1, EINVAL);
    FAILS(rsend(socket, "x", 1, MSG_OOB), -1, EOPNOTSUPP);
}
