# Embeds kernel templates in the library: each NAME.EXTENSION under the folder, comments included,
# becomes the C string kn_EXTENSION_NAME.
#   cmake -DFOLDER=... -DEXTENSION=wgsl -DOUTPUT=file.c -P embed_text.cmake
file(GLOB_RECURSE paths ${FOLDER}/*.${EXTENSION})
set(code "/* Generated from the .${EXTENSION} files. */\n")
foreach(path ${paths})
  get_filename_component(name ${path} NAME_WE)
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(REPLACE "0x0a," "0x0a,\n" bytes "${bytes}")
  string(APPEND code "const char kn_${EXTENSION}_${name}[] = {\n${bytes}0};\n")
endforeach()
file(WRITE ${OUTPUT} "${code}")
