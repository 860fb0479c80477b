<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
	<attached_gpus>2</attached_gpus>
	<gpu id="00000000:0B:00.0">
		<product_name>NVIDIA RTX A6000</product_name>
		<serial>1320000000000</serial>
		<uuid>GPU-5a3b1e00-0000-4000-8000-00000000abc0</uuid>
		<pci><pci_device_id>223010DE</pci_device_id></pci>
		<fan_speed>60 %</fan_speed>
		<clocks_event_reasons>
			<clocks_event_reason_sw_thermal_slowdown>Not Active</clocks_event_reason_sw_thermal_slowdown>
		</clocks_event_reasons>
		<temperature><gpu_temp>72 C</gpu_temp></temperature>
	</gpu>
	<gpu id="00000000:0C:00.0">
		<product_name>NVIDIA RTX A6000</product_name>
		<serial>1320000000001</serial>
		<uuid>GPU-5a3b1e00-0000-4000-8000-00000000abc1</uuid>
		<pci><pci_device_id>223010DE</pci_device_id></pci>
		<fan_speed>60 %</fan_speed>
		<clocks_event_reasons>
			<clocks_event_reason_sw_thermal_slowdown>Active</clocks_event_reason_sw_thermal_slowdown>
		</clocks_event_reasons>
		<temperature><gpu_temp>84 C</gpu_temp></temperature>
	</gpu>
</nvidia_smi_log>
