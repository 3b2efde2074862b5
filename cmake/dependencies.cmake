# Finds the system's libraries. If any is missing, it fails once, with the command that installs them all.
set(missing "")

# Gives the target PkgConfig::NAME. `package` is Debian's.
macro(need_module name module package)
    if(PKG_CONFIG_FOUND)
        pkg_check_modules(${name} IMPORTED_TARGET ${module})
    endif()
    if(NOT ${name}_FOUND)
        list(APPEND missing ${package})
    endif()
endmacro()

# For one that may have no pkg-config module. Gives NAME_LIBRARY and NAME_INCLUDE_DIR.
macro(need_library name library header package)
    find_library(${name}_LIBRARY ${library})
    find_path(${name}_INCLUDE_DIR ${header})
    if(NOT ${name}_LIBRARY OR NOT ${name}_INCLUDE_DIR)
        list(APPEND missing ${package})
    endif()
endmacro()

find_package(PkgConfig)
if(NOT PKG_CONFIG_FOUND)
    list(APPEND missing pkg-config)
endif()
need_module(JANSSON jansson libjansson-dev)
need_module(YAML yaml-0.1 libyaml-dev)
need_module(PCRE2 libpcre2-8 libpcre2-dev)
need_module(UTF8PROC libutf8proc libutf8proc-dev)
need_module(CURL libcurl libcurl4-openssl-dev)
need_module(NETTLE nettle nettle-dev)
need_module(ZLIB zlib zlib1g-dev)
need_module(ZSTD libzstd libzstd-dev)
need_module(STB stb libstb-dev)
need_module(EXIF libexif libexif-dev)
need_module(WEBP libwebp libwebp-dev)
need_module(WEBPDEMUX libwebpdemux libwebp-dev)
need_module(OPENBLAS openblas libopenblas-openmp-dev)
need_library(CSV csv csv.h libcsv-dev)
need_library(SNAPPY snappy snappy-c.h libsnappy-dev)

if(missing)
    list(REMOVE_DUPLICATES missing)
    list(JOIN missing " " missing)
    message(FATAL_ERROR "heft needs libraries that are not installed. On Debian and Ubuntu, run:\n"
                        "  sudo apt-get install ${missing}\n"
                        "Elsewhere, install their equivalents, or use heft's wheel, which needs none.")
endif()

find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)
