// What a tiny model of each architecture is made of, asked of llama.cpp itself.
//
//   blueprints names              every architecture of the library, one a line
//   blueprints metadata NAME OUT  writes the metadata that llama.cpp's own test gives it
//   blueprints tensors FILE       the tensors that such metadata calls for: a name and a shape a line

// Only a few functions of that test are called. The linker drops the rest, and what they need.
#define main static unused_main
#include "tests/test-llama-archs.cpp"
#undef main

static void print_tensor(ggml_tensor * tensor, void *) {
    printf("%s", tensor->name);
    for (int axis = ggml_n_dims(tensor) - 1; axis >= 0; axis--) {  // in NumPy's order
        printf(" %" PRId64, tensor->ne[axis]);
    }
    printf("\n");
}

int main(int argc, char ** argv) {
    const std::string command = argc > 1 ? argv[1] : "";
    if (command == "names") {
        for (const llm_arch arch : llama_arch_all()) {
            if (arch != LLM_ARCH_UNKNOWN) {
                puts(llama_arch_name(arch));
            }
        }
        return 0;
    }
    if (command == "metadata" && argc == 4) {
        const llm_arch arch = llama_arch_from_string(argv[2]);
        return !gguf_write_to_file(get_gguf_ctx(arch, moe_mandatory(arch)).get(), argv[3], true);
    }
    if (command == "tensors" && argc == 3) {
        llama_model_params params = llama_model_default_params();
        params.n_gpu_layers = 0;
        params.load_mtp = true;
        gguf_context * metadata = gguf_init_from_file(argv[2], {/*no_alloc=*/true, nullptr});
        return !llama_model_init_from_user(metadata, print_tensor, nullptr, params);
    }
    return 2;
}
