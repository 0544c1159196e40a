# gectl_link_grpc(TARGET) links gRPC's static archives where all are installed, and otherwise its
# shared libraries. These are about fifty, and loading them takes a third of a small compile's time.
# OpenSSL stays shared, so that it gets the system's updates.
option(GED_STATIC_GRPC "Link gRPC into gectl statically, if its archives are installed" ON)

function(gectl_link_grpc target)
  set(names ${GRPC_STATIC_LIBRARIES})
  list(REMOVE_DUPLICATES names)
  list(REMOVE_ITEM names ssl crypto z atomic dl m pthread rt)
  list(GET GRPC_LINK_LIBRARIES 0 shared)
  cmake_path(GET shared PARENT_PATH folder)
  set(archives)
  foreach(name IN LISTS names)
    unset(archive)
    find_library(archive lib${name}.a PATHS ${folder} NO_DEFAULT_PATH NO_CACHE)
    list(APPEND archives ${archive})
  endforeach()
  set(libraries -Wl,--start-group ${archives} -Wl,--end-group -l:libstdc++.a -static-libgcc
                ${OPENSSL_LINK_LIBRARIES} z m)
  if(GED_STATIC_GRPC AND archives AND NOT archives MATCHES NOTFOUND
     AND NOT (GED_SANITIZE OR GED_FUZZ OR GED_TSAN))
    include(CheckCSourceCompiles)
    set(CMAKE_REQUIRED_LIBRARIES ${libraries})
    check_c_source_compiles("void grpc_init(void); int main(void) { grpc_init(); }"
                            GED_STATIC_GRPC_LINKS)
    if(GED_STATIC_GRPC_LINKS)
      target_link_libraries(${target} PRIVATE ${libraries})
      target_include_directories(${target} SYSTEM PRIVATE ${GRPC_INCLUDE_DIRS})
      target_compile_definitions(
        ${target} PRIVATE $<TARGET_PROPERTY:PkgConfig::GRPC,INTERFACE_COMPILE_DEFINITIONS>)
      return()
    endif()
  endif()
  target_link_libraries(${target} PRIVATE PkgConfig::GRPC)
endfunction()
