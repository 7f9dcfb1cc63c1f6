# Tabletop tasks of four and five stages in nine orders, with five more orders held out.
_target_: sims.orders.OrdersConfig
