#include "cases.h"

static std::map<std::string, void (*)()> &cases() {
    static std::map<std::string, void (*)()> all;
    return all;
}

bool add_case(const char *name, void (*body)()) { return cases().emplace(name, body).second; }

int main(int argc, char **argv) {
    CHECK(argc == 2 && cases().count(argv[1]));
    cases()[argv[1]]();
}
