# Shortens the time that llama-cpp-python takes to compile. Its build reads this file when given
#
#     SKBUILD_CMAKE_DEFINE=CMAKE_PROJECT_llama_cpp_INCLUDE=/path/to/engine.cmake
#
# Nothing here touches ggml, which does the arithmetic. llama.cpp already compiles its architectures
# as a unity build, and its other files can't join one, since their private names clash.

# skillbench loads neither the library for images nor the one behind llama.cpp's own programs.
# The build forces the second on in CMake's cache, which only a plain variable overrides.
set(LLAVA_BUILD OFF)
set(LLAMA_BUILD_COMMON OFF)

# Much of libllama loads a model or describes an architecture, and gains nothing from -O3.
function(optimize_only_what_runs_for_each_token)
  if(NOT TARGET llama OR MSVC OR NOT CMAKE_BUILD_TYPE STREQUAL "Release")
    return()
  endif()
  # A file with options of its own leaves the unity build, so the architectures take the target's.
  target_compile_options(llama PRIVATE -O1)
  get_target_property(folder llama SOURCE_DIR)
  file(GLOB hot "${folder}/*.cpp")
  list(FILTER hot EXCLUDE REGEX "/llama(-(adapter|arch|chat|model|quant)[^/]*)?\\.cpp$")
  set_source_files_properties(${hot} TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O3)
  set_source_files_properties(
    "${folder}/unicode-data.cpp" TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O0)
endfunction()
cmake_language(DEFER CALL optimize_only_what_runs_for_each_token)
