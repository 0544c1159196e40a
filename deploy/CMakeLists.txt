# Manual pages and shell completion, written from the programs' own tables of flags.
file(GLOB sources CONFIGURE_DEPENDS manuals/*.c)
add_executable(write_manual ${sources})
target_link_libraries(write_manual PRIVATE ged_daemon gectl_arguments)

function(ged_manual form program file destination)
  add_custom_command(OUTPUT ${file} COMMAND write_manual ${form} ${program} ${file}
                     DEPENDS write_manual)
  target_sources(manuals PRIVATE ${file})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${file} DESTINATION ${destination})
endfunction()
add_custom_target(manuals ALL)
ged_manual(man ged ged.8 share/man/man8)
ged_manual(man gectl gectl.1 share/man/man1)
ged_manual(bash ged ged share/bash-completion/completions)
ged_manual(bash gectl gectl share/bash-completion/completions)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto/ged/v1 DESTINATION include/ged)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION share/doc/ged)
install(FILES sysusers.conf DESTINATION lib/sysusers.d RENAME ged.conf)
install(SCRIPT install.cmake)
