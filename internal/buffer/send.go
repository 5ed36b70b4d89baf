package buffer

import "net"

// recordSize is what one TLS record holds.
const recordSize = 16 << 10

// Send writes pieces with few system calls, and uses the list up. A TCP socket takes them all at once. Anything else,
// such as TLS, would make a packet of each, so small ones are joined.
func Send(socket net.Conn, pieces net.Buffers) error {
	if _, gathers := socket.(*net.TCPConn); gathers || len(pieces) == 1 {
		_, err := pieces.WriteTo(socket)
		return err
	}
	joined := Get(recordSize)
	defer joined.Release()
	have := 0
	for _, piece := range pieces {
		for len(piece) > 0 {
			out := piece[:len(piece)-len(piece)%recordSize]
			if have > 0 || len(out) == 0 {
				n := copy(joined.B[have:], piece)
				if have, piece = have+n, piece[n:]; have < recordSize {
					continue
				}
				out, have = joined.B, 0
			} else {
				piece = piece[len(out):]
			}
			if _, err := socket.Write(out); err != nil {
				return err
			}
		}
	}
	if have == 0 {
		return nil
	}
	_, err := socket.Write(joined.B[:have])
	return err
}
