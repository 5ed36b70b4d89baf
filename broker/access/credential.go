package access

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"hash"
	"slices"

	"shadowlog/shadowindex"
)

// Kafka's bounds on the iterations of a credential.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

// Hashes lists those of SCRAM, the strongest first.
var Hashes = []shadowindex.Scram{shadowindex.SHA512, shadowindex.SHA256}

func newHash(h shadowindex.Scram) func() hash.Hash {
	if h == shadowindex.SHA256 {
		return sha256.New
	}
	return sha512.New
}

// MechanismOf returns a hash's name in SASL.
func MechanismOf(h shadowindex.Scram) string {
	if h == shadowindex.SHA256 {
		return "SCRAM-SHA-256"
	}
	return "SCRAM-SHA-512"
}

// Sum is H of RFC 5802.
func Sum(h shadowindex.Scram, data []byte) []byte {
	sum := newHash(h)()
	sum.Write(data)
	return sum.Sum(nil)
}

// Sign is HMAC of RFC 5802.
func Sign(h shadowindex.Scram, key, text string) []byte {
	mac := hmac.New(newHash(h), []byte(key))
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// SaltPassword is Hi of RFC 5802. As in Kafka, the password is not normalised.
func SaltPassword(h shadowindex.Scram, password string, salt []byte, iterations int32) ([]byte, error) {
	return pbkdf2.Key(newHash(h), password, salt, int(iterations), newHash(h)().Size())
}

// NewCredential keeps nothing from which the salted password could be had.
func NewCredential(user string, h shadowindex.Scram, iterations int32, salt, salted []byte) shadowindex.Credential {
	return shadowindex.Credential{
		User: user, Hash: h, Iterations: iterations, Salt: string(salt),
		StoredKey: string(Sum(h, Sign(h, string(salted), "Client Key"))), ServerKey: string(Sign(h, string(salted), "Server Key")),
	}
}

// CredentialsOf returns a user's part of a sorted list.
func CredentialsOf(list []shadowindex.Credential, user string) []shadowindex.Credential {
	first, _ := slices.BinarySearchFunc(list, shadowindex.Credential{User: user}, shadowindex.Credential.Compare)
	end := first
	for end < len(list) && list[end].User == user {
		end++
	}
	return list[first:end:end]
}
