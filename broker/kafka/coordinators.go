package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/group"
	"shadowlog/broker/txn"
)

// Coordinators are those of the node.
type Coordinators struct {
	Groups       *group.Service
	Transactions *txn.Service
}

func (s *Server) groupAPIs() []*api {
	return []*api{
		{key: kmsg.FindCoordinator, oldest: 0, newest: 6, maxFrame: topicsFrame, start: answer(s, s.findCoordinator)},
		{key: kmsg.JoinGroup, oldest: 0, newest: 9, maxFrame: topicsFrame, start: fromClient(s, s.joinGroup)},
		{key: kmsg.SyncGroup, oldest: 0, newest: 5, maxFrame: partitionFrame, start: fromClient(s, s.syncGroup)},
		{key: kmsg.Heartbeat, oldest: 0, newest: 4, maxFrame: 2 * smallFrame, start: answer(s, s.heartbeat)},
		{key: kmsg.LeaveGroup, oldest: 0, newest: 5, maxFrame: topicsFrame, start: answer(s, s.leaveGroup)},
		{key: kmsg.ConsumerGroupHeartbeat, oldest: 0, newest: 1, maxFrame: topicsFrame, start: fromClient(s, s.consumerGroupHeartbeat)},
		{key: kmsg.OffsetCommit, oldest: 2, newest: 10, maxFrame: topicsFrame, start: answer(s, s.offsetCommit)},
		{key: kmsg.TxnOffsetCommit, oldest: 0, newest: 6, maxFrame: topicsFrame, start: answer(s, s.txnOffsetCommit)},
		{key: kmsg.OffsetFetch, oldest: 1, newest: 10, maxFrame: topicsFrame, start: answer(s, s.offsetFetch)},
		{key: kmsg.OffsetDelete, oldest: 0, newest: 0, maxFrame: topicsFrame, start: answer(s, s.offsetDelete)},
		{key: kmsg.ListGroups, oldest: 0, newest: 5, maxFrame: smallFrame, start: answer(s, s.listGroups)},
		{key: kmsg.DescribeGroups, oldest: 0, newest: 6, maxFrame: topicsFrame, start: answer(s, s.describeGroups)},
		{key: kmsg.ConsumerGroupDescribe, oldest: 0, newest: 1, maxFrame: topicsFrame, start: answer(s, s.consumerGroupDescribe)},
		{key: kmsg.DeleteGroups, oldest: 0, newest: 3, maxFrame: topicsFrame, start: answer(s, s.deleteGroups)},
	}
}

// features are what clients look at before they use the newer protocols.
var features = []kmsg.ApiVersionsResponseFinalizedFeature{
	{Name: "group.version", MinVersionLevel: 1, MaxVersionLevel: 1},
	{Name: "transaction.version", MinVersionLevel: 2, MaxVersionLevel: 2},
}
