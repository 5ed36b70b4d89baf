package broker

import (
	"shadowlog/broker/group"
	"shadowlog/broker/kafka"
	"shadowlog/broker/txn"
)

func (n *Node) startCoordinators() kafka.Coordinators {
	c := kafka.Coordinators{
		Groups:       group.NewService(&n.directory, n.config.Logger),
		Transactions: txn.NewService(&n.directory, n.network, n.config.Logger),
	}
	n.runUntilClose(c.Groups.Run)
	n.runUntilClose(c.Transactions.Run)
	return c
}
