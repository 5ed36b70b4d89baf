package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/txn"
)

// Coordinators are those of the node.
type Coordinators struct {
	Transactions *txn.Service
}

func (s *Server) groupAPIs() []*api {
	return []*api{
		{key: kmsg.FindCoordinator, oldest: 0, newest: 6, maxFrame: topicsFrame, start: answer(s, s.findCoordinator)},
	}
}

// features are what clients look at before they use the newer protocols.
var features = []kmsg.ApiVersionsResponseFinalizedFeature{
	{Name: "transaction.version", MinVersionLevel: 2, MaxVersionLevel: 2},
}
