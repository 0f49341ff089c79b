// A flat C interface to llama.cpp. Its structs change from commit to commit, so only code that is compiled against
// the tree's own llama.h may touch them.

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "gguf.h"
#include "llama.h"

struct Session {
    llama_model * model = nullptr;
    llama_context * context = nullptr;
    ggml_threadpool * pool = nullptr;
    llama_batch batch = {};
    int sequences = 0;
};

// What a function returns as text lies here until the next such call.
static std::string text;
static std::string logged;
static std::mutex logging;

static void keep_log(ggml_log_level level, const char * line, void *) {
    if (level != GGML_LOG_LEVEL_DEBUG) {
        std::lock_guard<std::mutex> held(logging);
        logged += level == GGML_LOG_LEVEL_ERROR ? std::string("error: ") + line : line;
    }
}

static void close_context(Session * session) {
    if (session->context) {
        llama_free(session->context);
        llama_batch_free(session->batch);
        ggml_threadpool_free(session->pool);
        session->context = nullptr;
    }
}

extern "C" {

void bridge_start() {
    llama_log_set(keep_log, nullptr);
    llama_backend_init();
}

// Returns what llama.cpp has logged since the last call.
const char * bridge_take_log() {
    std::lock_guard<std::mutex> held(logging);
    text.swap(logged);
    logged.clear();
    return text.c_str();
}

const char * bridge_system_info() {
    return llama_print_system_info();
}

// Returns a line with the name of each GPU.
const char * bridge_gpus() {
    text.clear();
    for (size_t index = 0; index < ggml_backend_dev_count(); index++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(index);
        auto kind = ggml_backend_dev_type(device);
        if (kind != GGML_BACKEND_DEVICE_TYPE_CPU && kind != GGML_BACKEND_DEVICE_TYPE_ACCEL) {
            text += std::string(ggml_backend_dev_name(device)) + "\n";
        }
    }
    return text.c_str();
}

// Returns a line for each type among a file's tensors, with their bytes, or null if the file can't be read.
const char * bridge_tensor_types(const char * file) {
    gguf_context * header = gguf_init_from_file(file, {true, nullptr});
    if (!header) {
        return nullptr;
    }
    std::map<std::string, size_t> bytes;
    for (int64_t index = 0; index < gguf_get_n_tensors(header); index++) {
        bytes[ggml_type_name(gguf_get_tensor_type(header, index))] += gguf_get_tensor_size(header, index);
    }
    gguf_free(header);
    text.clear();
    for (const auto & [type, count] : bytes) {
        text += type + " " + std::to_string(count) + "\n";
    }
    return text.c_str();
}

bool bridge_quantise(const char * source, const char * target, int file_type) {
    llama_model_quantize_params params = llama_model_quantize_default_params();
    params.ftype = static_cast<llama_ftype>(file_type);
    return llama_model_quantize(source, target, &params) == 0;
}

// Loads a model. Without a `gpu` its list of devices is empty, so that not even a long prompt leaves the CPU.
Session * bridge_open(const char * file, const char * gpu, int gpu_layers) {
    static ggml_backend_dev_t devices[2];
    devices[0] = gpu ? ggml_backend_dev_by_name(gpu) : nullptr;
    llama_model_params params = llama_model_default_params();
    params.devices = devices;
    params.n_gpu_layers = gpu ? gpu_layers : 0;
    llama_model * model = llama_model_load_from_file(file, params);
    return model ? new Session{model} : nullptr;
}

// Makes the cache for some sequences of one length. `flash_attention` is 1, 0, or -1 to let llama.cpp choose.
bool bridge_make_context(
    Session * session, int sequences, int length, int threads, const char * cache_type, int flash_attention) {
    close_context(session);
    llama_context_params params = llama_context_default_params();
    // llama.cpp shares the cells out among the sequences, and gives each a multiple of 256.
    params.n_ctx = sequences * GGML_PAD(length, 256);
    params.n_seq_max = sequences;
    params.n_batch = std::max<uint32_t>(params.n_batch, sequences * length);
    params.n_threads = params.n_threads_batch = threads;
    params.flash_attn_type = static_cast<llama_flash_attn_type>(flash_attention);
    params.swa_full = false;
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        const char * name = ggml_type_name(static_cast<ggml_type>(type));
        if (name && std::strcmp(name, cache_type) == 0) {
            params.type_k = params.type_v = static_cast<ggml_type>(type);
        }
    }
    session->context = llama_init_from_model(session->model, params);
    if (!session->context) {
        return false;
    }
    // Without a pool of its own, ggml would start its threads again for each token.
    ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    session->pool = ggml_threadpool_new(&pool);
    llama_attach_threadpool(session->context, session->pool, nullptr);
    session->batch = llama_batch_init(sequences * length, 0, 1);
    session->sequences = sequences;
    return true;
}

void bridge_clear(Session * session) {
    llama_memory_clear(llama_get_memory(session->context), false);
}

// Reads `count` tokens of each sequence from `position` on, and writes the logits of each one's last.
// They take the place of whatever the cache holds from there on.
int bridge_decode(Session * session, const int32_t * tokens, int count, int position, float * logits) {
    llama_memory_t memory = llama_get_memory(session->context);
    if (position <= llama_memory_seq_pos_max(memory, 0)) {
        llama_memory_seq_rm(memory, -1, position, -1);
    }
    llama_batch & batch = session->batch;
    batch.n_tokens = session->sequences * count;
    for (int index = 0; index < batch.n_tokens; index++) {
        batch.token[index] = tokens[index];
        batch.pos[index] = position + index % count;
        batch.n_seq_id[index] = 1;
        batch.seq_id[index][0] = index / count;
        batch.logits[index] = index % count == count - 1;
    }
    if (int status = llama_decode(session->context, batch)) {
        return status;
    }
    size_t width = llama_vocab_n_tokens(llama_model_get_vocab(session->model));
    for (int sequence = 0; sequence < session->sequences; sequence++) {
        // This waits for the device.
        const float * row = llama_get_logits_ith(session->context, (sequence + 1) * count - 1);
        std::memcpy(logits + sequence * width, row, width * sizeof(float));
    }
    return 0;
}

int bridge_vocabulary(Session * session) {
    return llama_vocab_n_tokens(llama_model_get_vocab(session->model));
}

int bridge_threads(Session * session) {
    return llama_n_threads(session->context);
}

uint64_t bridge_weight_bytes(Session * session) {
    return llama_model_size(session->model);
}

uint64_t bridge_weight_count(Session * session) {
    return llama_model_n_params(session->model);
}

void bridge_close(Session * session) {
    close_context(session);
    llama_model_free(session->model);
    delete session;
}
}
