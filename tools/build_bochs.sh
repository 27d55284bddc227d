#!/bin/sh
# build_bochs.sh FOLDER: builds the emulator for `make test-avx512` in a folder with the source of Bochs 3.0.
set -eu
cd "$1"
# Three instructions do not follow Intel's manual there. TDPBUSD takes its signed bytes for unsigned ones,
sed -i '/Bit32u DPBDUS/,/^}/{s/Bit32s(ybyte/Bit8s(ybyte/;s/Bit32u(xbyte/Bit32s(xbyte/}' cpu/avx/amx.cc
# VDPBF16PS masks its load though it has no mask, and scales its displacement as for one element,
sed -i '/BX_IA_EVEX_VDPBF16PS/{s/BROADCAST_MASK_/BROADCAST_/;s/OP_mVdq32/OP_mVdq/}' cpu/decoder/ia_opcodes_evex.def
# and VPSRAVQ does not shift by 64.
sed -i 's/if(shift > 64)/if(shift > 63)/' cpu/simd_int.h
[ -f Makefile ] || ./configure --enable-x86-64 --enable-cpu-level=6 --enable-avx --enable-evex --enable-amx \
    --enable-pci --with-nogui --enable-all-optimizations --enable-long-phy-address --disable-docbook
make -j2 bochs
