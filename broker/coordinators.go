package broker

import (
	"shadowlog/broker/kafka"
	"shadowlog/broker/txn"
)

func (n *Node) startCoordinators() kafka.Coordinators {
	c := kafka.Coordinators{Transactions: txn.NewService(&n.directory, n.network, n.config.Logger)}
	n.runUntilClose(c.Transactions.Run)
	return c
}
