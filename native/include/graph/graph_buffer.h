// The bytes of an .air file, in memory.
#ifndef GE_GRAPH_GRAPH_BUFFER_H
#define GE_GRAPH_GRAPH_BUFFER_H

#include "handles.h"

namespace ge {
class GraphBuffer {
public:
    GraphBuffer() = default;
    GraphBuffer(const GraphBuffer &) = delete;
    GraphBuffer &operator=(const GraphBuffer &) = delete;

    const uint8_t *GetData() const { return GeBytesData(bytes_.get()); }
    size_t GetSize() const { return GeBytesSize(bytes_.get()); }

private:
    friend class Graph;
    std::shared_ptr<GeBytes> bytes_;
};
} // namespace ge

#endif
