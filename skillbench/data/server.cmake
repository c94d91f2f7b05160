# Makes llama-cpp-python's build yield a llama-server that needs no other file. It is read after
# engine.cmake, in the folder of llama.cpp. See skillbench/models/server.py.

set(BUILD_SHARED_LIBS OFF)
set(LLAMA_BUILD_COMMON ON)
set(LLAMA_BUILD_TOOLS ON)
set(LLAMA_BUILD_SERVER ON)
set(LLAMA_OPENSSL OFF)
set(LLAMA_USE_PREBUILT_UI OFF) # which the build would download

# The version goes into a pin's hash, so it mustn't depend on what git makes of the source's folder.
set(LLAMA_BUILD_NUMBER 0)
set(LLAMA_BUILD_COMMIT "llama-cpp-python-${SKBUILD_PROJECT_VERSION}")

function(build_only_the_server)
  set_property(DIRECTORY tools PROPERTY EXCLUDE_FROM_ALL ON)
  add_custom_target(only-the-server ALL DEPENDS llama-server)
  install(TARGETS llama-server RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT server)
  # These handle HTTP, JSON, templates and images, and do none of a language model's arithmetic.
  foreach(target cpp-httplib llama-common llama-server-impl mtmd server-context)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE -O1)
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL build_only_the_server)
