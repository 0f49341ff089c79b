# Builds the tree of llama.cpp in LLAMA_TREE and the bridge into one shared library.
cmake_minimum_required(VERSION 3.18)
project(llama_bridge C CXX)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_STANDARD 17)
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
set(LLAMA_ALL_WARNINGS OFF CACHE BOOL "")
# With its commit in a header, each commit would compile the largest file again.
set(LLAMA_BUILD_COMMIT unknown)
add_subdirectory("${LLAMA_TREE}" llama.cpp EXCLUDE_FROM_ALL)

# Optimises a target's files that match a pattern at a lower level. The others keep llama.cpp's own -O3.
function(optimise_less target level pattern)
    get_target_property(files ${target} SOURCES)
    get_target_property(folder ${target} SOURCE_DIR)
    list(FILTER files INCLUDE REGEX "${pattern}")
    foreach(file ${files})
        get_filename_component(file "${file}" ABSOLUTE BASE_DIR "${folder}")
        set_source_files_properties("${file}" TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS ${level})
    endforeach()
endfunction()

# The models' files only describe a graph, which is built once and used for many tokens.
# No run calls the samplers, the grammars, the chat templates, the tokenizer or training.
target_compile_options(llama PRIVATE -O0)
optimise_less(llama -O1 "llama-(batch|context|graph|hparams|kv-cache|vocab)\\.cpp$")
optimise_less(ggml-base -O0 "(ggml-opt|ggml-backend-meta)\\.cpp$")
optimise_less(ggml-base -O1 "gguf\\.cpp$")

# ccache knows a group of files again only if it names them by relative paths.
set_target_properties(llama PROPERTIES UNITY_BUILD_RELOCATABLE ON)

# Most of the time of the other files goes into their headers, so they are compiled many at once.
option(JOIN_FILES "Compile llama.cpp's unoptimised files in large groups" ON)
if(JOIN_FILES)
    set_target_properties(llama PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    get_target_property(files llama SOURCES)
    list(FILTER files INCLUDE REGEX "\\.cpp$")
    foreach(file ${files})
        # A model's group goes by its first letter, so that a commit which adds one leaves the other groups cached.
        set(group core)
        foreach(letters a-d e-l m-p q-z)
            if(file MATCHES "models/[${letters}]")
                set(group models-${letters})
            endif()
        endforeach()
        get_filename_component(file "${file}" ABSOLUTE BASE_DIR "${LLAMA_TREE}/src")
        set_source_files_properties(
            "${file}" TARGET_DIRECTORY llama PROPERTIES SKIP_UNITY_BUILD_INCLUSION OFF UNITY_GROUP ${group}
        )
    endforeach()
endif()

add_library(bridge SHARED bridge.cpp)
target_link_libraries(bridge PRIVATE llama)
target_compile_options(bridge PRIVATE -O1 -Wno-deprecated-declarations)
set_target_properties(bridge PROPERTIES SUFFIX .so LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
if(NOT APPLE)
    # Another copy of ggml in the process must not take the place of this one.
    target_link_options(bridge PRIVATE LINKER:-Bsymbolic)
endif()
file(WRITE "${CMAKE_BINARY_DIR}/compiler.txt" "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
