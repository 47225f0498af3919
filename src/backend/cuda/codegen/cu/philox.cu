// Philox-4x32-10, the counter-based random generator, with the same bits as on the CPU. One block
// gives the words of four neighbouring addresses.
DEVICE void philox_block(u32 *words, u64 address, u64 key, u64 stream) {
    u32 a = (u32)(address >> 2), b = (u32)(address >> 34), c = (u32)stream, d = (u32)(stream >> 32);
    u32 low_key = (u32)key, high_key = (u32)(key >> 32);
    EACH(turn, 10) {
        const u64 first = (u64)0xD2511F53u * a, second = (u64)0xCD9E8D57u * c;
        a = (u32)(second >> 32) ^ b ^ low_key;
        b = (u32)second;
        c = (u32)(first >> 32) ^ d ^ high_key;
        d = (u32)first;
        low_key += 0x9E3779B9u;
        high_key += 0xBB67AE85u;
    }
    words[0] = a, words[1] = b, words[2] = c, words[3] = d;
}

DEVICE u32 philox(u64 address, u64 key, u64 stream) {
    u32 words[4];
    philox_block(words, address, key, stream);
    return address & 2 ? (address & 1 ? words[3] : words[2]) : (address & 1 ? words[1] : words[0]);
}
