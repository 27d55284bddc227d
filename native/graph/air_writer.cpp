// From a graph to an .air file.
#include <sys/stat.h>

#include <cerrno>
#include <unordered_set>

#include "air.h"
#include "files.h"

namespace ge::core {
namespace {
constexpr size_t kLargestMessage = (size_t{2} << 30) - 1;
constexpr size_t kSmallestWeightFile = 1024;

// Programs often describe only the input port of a Data or a Variable, and the compiler reads the output's.
std::vector<Port> described_outputs(const Node &node) {
    std::vector<Port> outputs = node.outputs;
    if ((!node.is_input() && node.type != "Variable") || node.inputs.empty() || outputs.empty()) return outputs;
    if (Descriptor &output = outputs[0].descriptor; !output.is_set() && node.inputs[0].descriptor.is_set()) {
        Attributes attrs = output.attrs;
        output = node.inputs[0].descriptor;
        output.attrs = std::move(attrs);
    }
    return outputs;
}

class Writer {
public:
    // A file tells subgraphs apart by name, and programs often give several the same one, or none.
    Writer(const GraphBody &root, const WeightSink &sink) : root_(root), subgraphs_(all_subgraphs(root)), sink_(sink) {
        std::unordered_set<std::string> taken = {""};
        for (const GraphBody *graph : subgraphs_)
            if (taken.insert(graph->name).second) names_[graph] = graph->name;
        size_t serial = 0;
        for (const GraphBody *graph : subgraphs_)
            while (!names_.count(graph))
                if (const std::string name = join(graph->name, "_", ++serial); taken.insert(name).second)
                    names_[graph] = name;
    }

    Encoder model() const {
        Encoder message;
        message.bytes(model_def::kName, root_.name);
        message.raw(root_.undecoded_model); // with the model's name, if that was another: the later one counts
        message.message(model_def::kGraph, graph(root_, root_.name));
        for (const GraphBody *inner : subgraphs_) message.message(model_def::kGraph, graph(*inner, names_.at(inner)));
        return message;
    }

private:
    static std::string reference(const Node &reader, const Node *source, int64_t port) {
        if (!source) return "";
        if (source->graph != reader.graph)
            fail(reader.label(), " has an edge from ", source->label(), ", which is not in its graph");
        return join(source->name, ":", port);
    }

    static void encode_ports(Encoder &message, uint32_t field, const std::vector<Port> &ports, const std::string &table,
                             Attributes &attrs) {
        std::vector<std::string> names;
        Dims places;
        for (size_t i = 0; i < ports.size(); i++) {
            message.message(field, encode_descriptor(ports[i].descriptor));
            if (ports[i].name.empty()) continue;
            names.push_back(ports[i].name);
            places.push_back(static_cast<int64_t>(i));
        }
        if (names.empty()) return;
        attrs[table + "_key"] = strings_attribute(std::move(names));
        attrs[table + "_value"] = ints_attribute(places);
    }

    Encoder graph(const GraphBody &body, const std::string &name) const {
        Encoder message;
        message.raw(body.undecoded);
        message.bytes(graph_def::kName, name);
        for (const Node *input : body.input_nodes()) message.bytes(graph_def::kInput, input->name + ":0");
        if (const Node *end = body.net_output())
            for (const Port &input : end->inputs)
                if (input.source.node)
                    message.bytes(graph_def::kOutput,
                                  reference(*end, input.source.node, static_cast<int64_t>(input.source.port)));
        for (const Node *each : body.nodes) message.message(graph_def::kOp, node(*each));
        encode_attributes(message, graph_def::kAttr, body.attrs);
        return message;
    }

    Encoder node(const Node &op) const {
        Encoder message;
        message.raw(op.undecoded);
        message.bytes(op_def::kName, op.name);
        message.bytes(op_def::kType, op.type);
        for (const Port &input : op.inputs)
            message.bytes(op_def::kInput, reference(op, input.source.node, static_cast<int64_t>(input.source.port)));
        for (const Node *first : op.after) message.bytes(op_def::kInput, reference(op, first, -1));
        size_t slots = op.subgraphs.size();
        while (slots && !op.subgraphs[slots - 1].graph && op.subgraphs[slots - 1].missing.empty()) slots--;
        for (size_t i = 0; i < slots; i++)
            message.bytes(op_def::kSubgraph,
                          op.subgraphs[i].graph ? names_.at(op.subgraphs[i].graph) : op.subgraphs[i].missing);

        Attributes attrs = op.attrs;
        encode_ports(message, op_def::kInputDesc, op.inputs, "_input_name", attrs);
        encode_ports(message, op_def::kOutputDesc, described_outputs(op), "_output_name", attrs);
        if (const TensorData *weight = op.constant(); weight && sink_ && weight->data.size >= kSmallestWeightFile) {
            for (const auto &[name, value] : sink_(weight->data)) attrs[name] = value;
            attrs["value"] = tensor_attribute({weight->descriptor, {}});
        }
        encode_attributes(message, op_def::kAttr, attrs);
        return message;
    }

    const GraphBody &root_;
    const std::vector<GraphBody *> subgraphs_;
    const WeightSink &sink_;
    std::unordered_map<const GraphBody *, std::string> names_;
};
} // namespace

Encoder encode_air(const GraphBody &graph, const WeightSink &sink) {
    Encoder model = Writer(graph, sink).model();
    if (model.size() > kLargestMessage)
        fail(graph.label(), " does not fit into one message of 2 GiB: save it to a file");
    return model;
}

void save_air(const GraphBody &graph, const std::string &path) {
    const Encoder whole = Writer(graph, nullptr).model();
    if (whole.size() <= kLargestMessage) return replace_file(path, whole.pieces());
    const std::string folder = folder_of(path) + "/";
    if (mkdir((folder + "air_weight").c_str(), 0777) != 0 && errno != EEXIST)
        fail_from_errno(join("cannot make '", folder, "air_weight'"));
    const auto write_weight = [&](const Buffer &weight) {
        // Named by content, so that an older .air in this folder keeps its weights.
        const std::string location =
            join("air_weight/", std::hash<std::string_view>()(weight.view()), "_", weight.size);
        replace_file(folder + location, {weight.view()});
        return Attributes{{"location", string_attribute(location)},
                          {"length", int_attribute(static_cast<int64_t>(weight.size))}};
    };
    replace_file(path, encode_air(graph, write_weight).pieces());
}
} // namespace ge::core
