"""Who talks to whom: transports, link encryption and roles."""
