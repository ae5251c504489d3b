package resp

// Sizer measures the elements of an array as its pieces pass. The zero Sizer is ready.
type Sizer struct {
	// Sizes has the bytes of each element so far. It stays empty if the reply is no array.
	Sizes []int

	reader ReplyReader
	size   int // of the element that has begun
	left   int // elements that are wanted and have not ended
}

// Feed takes the next piece, and measures at most limit elements.
func (z *Sizer) Feed(piece Piece, limit int) {
	buf, r := piece.Bytes, &z.reader
	if piece.First {
		if *z = (Sizer{Sizes: z.Sizes[:0], reader: ReplyReader{owed: 1}}); !HasPrefix(buf, "*") {
			return
		}
		n, next, _ := oddNumber(buf, 0)
		buf, z.left = buf[next:], min(n, limit)
	}
	for z.left > 0 && len(buf) > 0 {
		err := r.scan(buf)
		n, ended := min(r.pos, len(buf)), r.owed == 0 && !r.inText && r.pos <= len(buf)
		if err != nil || !ended && n < len(buf) { // a length was split between two pieces
			z.left = 0
			return
		}
		if buf, r.pos, z.size = buf[n:], r.pos-n, z.size+n; ended {
			z.Sizes, z.size, z.left, *r = append(z.Sizes, z.size), 0, z.left-1, ReplyReader{owed: 1}
		}
	}
}
