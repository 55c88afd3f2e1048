// collectives RANK RANKS FOLDER: Gloo's allreduce and broadcast over its ibverbs transport.
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/broadcast_one_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <unistd.h>

#include <iostream>
#include <numeric>

static void expect(const std::vector<int> &values, int first, int step)
{
    for (size_t i = 0; i < values.size(); i++)
        if (values[i] != first + step * int(i))
            throw std::runtime_error("wrong value at " + std::to_string(i));
}

int main(int, char **argv)
{
    const int rank = std::stoi(argv[1]), ranks = std::stoi(argv[2]), root = ranks - 1;
    gloo::rendezvous::FileStore store(argv[3]);
    auto device = gloo::transport::ibverbs::CreateDevice({"iwarp0", 1, 0});
    auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
    context->connectFullMesh(store, device);

    // Gloo's destructors race with its own thread, so nothing is ever destroyed.
    for (int count : {1, 777, 1 << 18}) {
        auto &sums = *new std::vector<int>(count), &copies = *new std::vector<int>(count);
        std::iota(sums.begin(), sums.end(), rank);
        (new gloo::AllreduceRingChunked<int>(context, {sums.data()}, count))->run();
        expect(sums, ranks * (ranks - 1) / 2, ranks);
        std::iota(copies.begin(), copies.end(), rank);
        (new gloo::BroadcastOneToAll<int>(context, {copies.data()}, count, root))->run();
        expect(copies, root, 1);
    }
    // A rank must outlive what the others still send to it.
    store.set("done" + std::to_string(rank), {'1'});
    for (int other = 0; other < ranks; other++)
        store.wait({"done" + std::to_string(other)});
    std::cout << "all checked" << std::endl;
    _exit(0);
}
