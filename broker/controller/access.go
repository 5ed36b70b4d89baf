package controller

import (
	"context"

	"shadowlog/broker/access"
)

// ChangeAccess changes ACLs, credentials and quotas, all or none.
func (c *Controller) ChangeAccess(ctx context.Context, change access.Change) error {
	_, err := c.ask(ctx, request{Access: change.Encode()})
	return err
}

func (d decision) changeAccess(encoded []byte) error {
	change, err := access.DecodeChange(encoded)
	if err != nil {
		return err
	}
	old := d.Access
	d.Access = change.Apply(old)
	return access.CheckGrowth(old, d.Access)
}
