package chaos

import (
	"shadowlog/integration/chaos/bucket"
	"shadowlog/integration/chaos/disk"
	"shadowlog/integration/chaos/network"
)

// Kind is a kind of fault.
type Kind struct {
	name   string
	inject func(*strike) error
	traits trait
	// cards is its share of the deck.
	cards int
	// grows is the change in the number of nodes, and leastNodes how many it needs.
	grows, leastNodes int
}

func (k *Kind) String() string { return k.name }

type trait int

const (
	// oneNode and allNodes say whose processes and disks a fault must have to itself.
	oneNode trait = 1 << iota
	allNodes
	// destroys is the loss of synced data, which only a minority may suffer.
	destroys
	// reshapes changes which nodes may hold replicas.
	reshapes
	// A node with an empty disk has to check the bucket, and may refuse to start while it is down.
	startsEmpty
	failsBucket
)

func (k *Kind) clashes(other *Kind) bool {
	both := func(mine, theirs trait) bool { return k.traits&mine != 0 && other.traits&theirs != 0 }
	return both(allNodes, oneNode|allNodes) || both(destroys|reshapes, destroys|reshapes) || both(failsBucket, startsEmpty|failsBucket)
}

// The kinds.
var (
	Kill        = &Kind{name: "kill -9", inject: kill, traits: oneNode, cards: 5}
	Terminate   = &Kind{name: "SIGTERM", inject: terminate, traits: oneNode, cards: 3}
	Pause       = &Kind{name: "pause", inject: pause, traits: oneNode, cards: 4}
	KillReplica = &Kind{name: "kill -9 of the read replica", inject: killReplica, traits: oneNode, cards: 1}

	BlackHolePartition = &Kind{name: "partition, black hole", inject: partition(network.BlackHole), cards: 4}
	ResetPartition     = &Kind{name: "partition, resets", inject: partition(network.Reset), cards: 3}
	OneWayPartition    = &Kind{name: "partition, one way", inject: partitionOneWay, cards: 4}

	PowerLoss        = &Kind{name: "power loss, dropped writes", inject: dropPower, traits: allNodes, cards: 1}
	PowerLossTearing = &Kind{name: "power loss, torn writes", inject: tearPower, traits: allNodes, cards: 2}
	FullDisk         = &Kind{name: "full disk", inject: switchDisk(disk.Full), traits: oneNode, cards: 2}
	AllDisksFull     = &Kind{name: "all disks full", inject: fillAllDisks, traits: allNodes, cards: 1}
	StalledDisk      = &Kind{name: "stalled disk", inject: switchDisk(disk.Stalled), traits: oneNode, cards: 2}

	FlippedBit      = &Kind{name: "flipped bit", inject: damageRaft(flipBit), traits: oneNode | destroys, cards: 2}
	CutFile         = &Kind{name: "cut file", inject: damageRaft(cutFile), traits: oneNode | destroys, cards: 2}
	DamagedIdentity = &Kind{name: "damaged identity", inject: damageIdentity, traits: oneNode | destroys | startsEmpty, cards: 1}
	Wipe            = &Kind{name: "wiped directory", inject: wipe, traits: oneNode | destroys | startsEmpty, cards: 2}

	BucketErrors      = &Kind{name: "bucket errors", inject: failBucket(bucket.Errors), traits: failsBucket, cards: 2}
	BucketHangs       = &Kind{name: "bucket hangs", inject: failBucket(bucket.Hangs), traits: failsBucket, cards: 2}
	BucketLostReplies = &Kind{name: "bucket loses replies", inject: failBucket(bucket.LostReplies), traits: failsBucket, cards: 2}

	Join         = &Kind{name: "join", inject: join, traits: oneNode | reshapes | startsEmpty, cards: 3, grows: 1}
	Decommission = &Kind{name: "decommission", inject: decommission, traits: oneNode | reshapes, cards: 3, grows: -1}
	Drain        = &Kind{name: "drain", inject: drain, traits: reshapes, cards: 2}
	HandOver     = &Kind{name: "hand-over", inject: handOver, cards: 5, leastNodes: replicationFactor + 1}
	Election     = &Kind{name: "leader election", inject: elect, cards: 2}
)

var kinds = []*Kind{
	Kill, Terminate, Pause, KillReplica, BlackHolePartition, ResetPartition, OneWayPartition,
	PowerLoss, PowerLossTearing, FullDisk, AllDisksFull, StalledDisk, FlippedBit, CutFile, DamagedIdentity, Wipe,
	BucketErrors, BucketHangs, BucketLostReplies, Join, Decommission, Drain, HandOver, Election,
}
