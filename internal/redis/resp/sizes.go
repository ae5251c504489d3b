package resp

// Sizer measures the elements of an array as its pieces pass. The zero Sizer measures none.
type Sizer struct {
	Limit int   // how many are measured
	Open  []int // the places, in order, at which an inner array's elements count in place of it

	// Sizes has the bytes of each element so far. It stays empty if the reply is no array.
	Sizes []int

	reader ReplyReader
	size   int // of the element that has begun
	left   int // elements that have not ended
}

// Feed takes the next piece.
func (z *Sizer) Feed(piece Piece) {
	buf, r := piece.Bytes, &z.reader
	if piece.First && HasPrefix(buf, "*") {
		z.left, r.owed = 1, 1
		buf = z.open(buf)
	}
	for z.left > 0 && len(z.Sizes) < z.Limit && len(buf) > 0 {
		if len(z.Open) > 0 && z.Open[0] == len(z.Sizes) {
			z.Open, buf = z.Open[1:], z.open(buf)
			continue
		}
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

// open reads the first line of an array. Anything else ends the measuring.
func (z *Sizer) open(buf []byte) (rest []byte) {
	n, next, _ := oddNumber(buf, 0)
	if z.left += n - 1; buf[0] != '*' || next == 0 {
		z.left = 0
	}
	return buf[next:]
}
